"""Models for other tools: C, FMUs, CasADi, python-control and scikit-learn."""
