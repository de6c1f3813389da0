"""Train a representation, tune a learner on it, and score that learner's streams."""
