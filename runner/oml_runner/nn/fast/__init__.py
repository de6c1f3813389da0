"""Exact shortcuts for SGD and Adam on a head. Tests hold each to a step-by-step loop."""
