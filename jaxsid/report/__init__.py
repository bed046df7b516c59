"""One HTML page on a model."""
