"""Replay a step of many small operations as one CUDA graph."""
