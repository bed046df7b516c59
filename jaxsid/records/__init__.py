"""Records, and the tables of lags that models see of them."""
