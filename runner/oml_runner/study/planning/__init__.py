"""Turn a study into the work that is missing, with its ids and what is done already."""
