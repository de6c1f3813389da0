"""The commands. They import their work lazily, so that `--help` is instant."""
