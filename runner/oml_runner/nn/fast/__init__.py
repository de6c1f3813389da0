"""Exact shortcuts for SGD and Adam on a head. Tests hold each to its textbook loop."""
