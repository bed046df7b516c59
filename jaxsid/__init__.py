"""Nonlinear system identification in JAX."""
