"""The likeliest lags, dead times and noise of one output, by the prediction-error method."""
