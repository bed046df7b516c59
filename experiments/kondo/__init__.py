"""Kondo, Hatanaka and Uosaki: a script for each figure, table and open question."""
