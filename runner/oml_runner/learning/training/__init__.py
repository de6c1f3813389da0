"""The outer loop that all pretraining methods share."""
