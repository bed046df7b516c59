"""Models from the user's differential equations: the start, and its training."""
