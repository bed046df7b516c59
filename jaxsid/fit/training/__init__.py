"""Training any cell on its prediction or simulation error."""
