"""Read a results folder. Stored configs stay JSON, so no user's code is imported."""
