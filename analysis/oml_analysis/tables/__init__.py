"""A study's tables, and their CSV and LaTeX."""
