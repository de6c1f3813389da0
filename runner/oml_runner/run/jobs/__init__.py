"""What was started from a results folder, on SLURM or locally, and what has become of it."""
