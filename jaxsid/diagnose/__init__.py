"""What the records show before any model is chosen, a file for each finding."""
