"""Make a representation: the objectives of the methods, and the loop that they share."""
