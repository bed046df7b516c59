"""The function at the heart of each model family, one Equinox module per file."""
