"""What `oml-results` does with a results folder: list, export, merge and clean."""
