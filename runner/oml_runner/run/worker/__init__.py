"""Carry out one task: the only code that joins `learning` to files, locks and signals."""
