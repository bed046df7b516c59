"""Ways of fitting models to records."""
