"""Independent jobs on all the CPU's cores."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax

from jaxsid.core.precision import jit_disabled

T = TypeVar("T")
R = TypeVar("R")

_WORKER = "jaxsid-worker"
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# The spare thread keeps the cores busy while another waits for the GIL.
_POOL = ThreadPoolExecutor(min(_CORES + 1, 16), _WORKER)


def in_threads(job: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over threads, which run side by side because compiled code releases the GIL.

    A job's own calls run in its thread. Jobs not yet begun are dropped if the caller stops.
    """
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_WORKER) or jit_disabled():
        return map(job, items)
    return _POOL.map(_on_this_device(job), items)


def thread_each(job: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` with all jobs running at once, for jobs that wait on each other."""
    pool = ThreadPoolExecutor(len(items), _WORKER)
    results = pool.map(_on_this_device(job), items)
    pool.shutdown(wait=False)
    return results


def _on_this_device(job: Callable[[T], R]) -> Callable[[T], R]:
    """`job`, for another thread. JAX keeps a default device for each."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]

    def placed(item: T) -> R:
        with jax.default_device(device):
            return job(item)

    return job if device is None else placed


def one_blas_thread() -> AbstractContextManager[Any]:
    """Idle BLAS threads spin while they wait, on cores that other work needs."""
    return _blas().limit(limits=1, user_api="blas")


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (its LAPACK is the one that JAX calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
