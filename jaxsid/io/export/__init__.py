"""Models as CasADi functions and as C, translated from the jaxprs of their three steps."""
