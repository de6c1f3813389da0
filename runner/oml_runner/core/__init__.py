"""What all else is built on: settings, kinds, errors, seeds and the loading of users' code."""
