"""Read and write files: atomic writes, checksums, TOML, images and their caches."""
