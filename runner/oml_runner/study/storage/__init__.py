"""The results folder, which is the only state: where each file lies, and how it is written."""
