"""Ways to find parameters. None knows which structures are worth trying."""
