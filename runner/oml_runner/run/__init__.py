"""Get tasks done, in a pool on this machine or as SLURM jobs, and follow them."""
