"""Physical models: simulated plants with known parameters, and public records."""
