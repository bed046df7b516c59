"""Tables in files and frames, as records; and columns back out."""
