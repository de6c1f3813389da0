"""The SLURM back end: site profiles, submitting, and the inside of a job."""
