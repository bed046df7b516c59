"""Models for other tools: C, CasADi, python-control and scikit-learn."""
