"""Numerical strictness for the whole suite. x64 stays off, as users have it."""

import sys
from pathlib import Path

import jax
from hypothesis import settings

# Last on the path, so that the installed jaxsid is the one under test.
sys.path.append(str(Path(__file__).parents[1]))

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
