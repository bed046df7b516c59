"""The search across model families behind `identify`."""
