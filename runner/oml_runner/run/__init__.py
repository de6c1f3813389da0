"""Get work units done, in a pool on this machine or as SLURM jobs, and follow them."""
