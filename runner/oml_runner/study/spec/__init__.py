"""What a spec can say, and how a TOML file becomes a study of validated runs."""
