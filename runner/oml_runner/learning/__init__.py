"""What the kinds' algorithms run on. It knows tensors and seeds, and nothing of jobs or paths."""
