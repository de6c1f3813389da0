"""Load, summarise and draw the results of `oml-run`."""
