"""The names of the model families. This module loads no JAX, so `--help` can list them."""

FAMILIES = ("arx", "polynomial", "rbf", "mlp", "rmlp", "state-space")
