"""Put a study's figures, tables and cautions into its output folder."""
