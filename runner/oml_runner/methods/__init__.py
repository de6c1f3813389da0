"""The `[pretrain.LABEL]` tables: how a representation is made. A new file here adds a method."""
