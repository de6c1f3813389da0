"""Read a results folder. Stored configs stay plain JSON, so no user's code is imported."""
