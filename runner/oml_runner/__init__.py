"""Run meta-learned continual learning experiments from a TOML spec."""
