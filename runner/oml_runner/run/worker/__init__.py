"""Carry out one work unit: the only code that joins `learning` to files, locks and signals."""
