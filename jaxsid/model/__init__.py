"""Models: their three steps, the one rollout, scores, ensembles, Pareto sets and files."""
