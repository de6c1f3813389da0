"""A user's own code in a spec: find it, identify it, import it, and validate its settings."""
