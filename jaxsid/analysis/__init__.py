"""What a fitted model is worth: residual tests, intervals, linearisation, equations."""
