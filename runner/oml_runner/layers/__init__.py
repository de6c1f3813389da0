"""The layers of `model.encoder` and `model.gate`. A new file here adds a built-in one."""
