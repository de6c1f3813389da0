"""Carry out one work unit. Only this code joins the engine to files, locks and signals."""
