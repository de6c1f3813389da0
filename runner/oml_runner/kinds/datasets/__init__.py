"""The `[dataset]` table. A new file here adds a built-in data set."""
