"""Regression and classification, behind the one interface that training and evaluation use."""
