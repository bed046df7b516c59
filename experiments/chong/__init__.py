"""Chong and Parlos: a script for each figure, table and open question."""
