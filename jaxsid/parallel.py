"""Independent jobs on all the CPU's cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WORKER = "jaxsid-worker"
_POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), _WORKER)


def in_threads(job: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over threads, which run side by side because compiled code releases the GIL.

    A job's own calls run in its thread. Jobs not yet begun are dropped if the caller stops.
    """
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_WORKER):
        return map(job, items)
    return _POOL.map(job, items)
