"""All torch code. It knows spec models, arrays and seeds, and nothing of jobs or paths."""
