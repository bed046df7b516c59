"""Numerical strictness for the whole suite. x64 stays off, as users have it."""

import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import jaxsid

# Last on the path, so that the installed jaxsid is the one under test.
sys.path.append(str(Path(__file__).parents[1]))

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def shared_programs(tmp_path_factory, worker_id):
    """Workers, and a worker that has cleared its memory, find what was compiled in this run."""
    own = tmp_path_factory.getbasetemp()
    jaxsid.enable_compile_cache((own if worker_id == "master" else own.parent) / "programs")


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Linux allows a process 65,530 memory maps, and every compiled program holds some."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
