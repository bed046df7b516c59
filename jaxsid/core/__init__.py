"""What everything shares: errors, limits, precision, threads, files and progress."""
