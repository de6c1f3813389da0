"""Judge a representation by learning streams of unseen tasks on it."""
