"""The modules that a `[model]` table describes."""
