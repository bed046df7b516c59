"""Independent jobs whose like calls run as one vectorised program, to keep devices busy.

Each job has a thread. A call waits until every unfinished job has made one, and the calls are then
taken in the jobs' order, so that every host of a mesh starts the same programs.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh

from jaxsid.core.parallel import in_threads, thread_each
from jaxsid.core.precision import bucket, jit_disabled, platform
from jaxsid.solvers.objective import Batch, across_starts

T = TypeVar("T")
R = TypeVar("R")

# More jobs at once would only take more memory.
_WAVE = 64


def in_lockstep(
    job: Callable[[Batch | None, T], R], items: Iterable[T], mesh: Mesh | None
) -> Iterator[R]:
    """`map`, with a `Batch` for each job. One CPU does better with plain threads, and no batch."""
    if mesh is None and (platform() == "cpu" or jit_disabled()):
        yield from in_threads(functools.partial(job, None), items)
        return
    items = list(items)
    for first in range(0, len(items), _WAVE):
        wave = list(enumerate(items[first : first + _WAVE]))
        yield from thread_each(functools.partial(_Wave(len(wave), mesh).run, job), wave)


class _Wave:
    def __init__(self, jobs: int, mesh: Mesh | None) -> None:
        self._unfinished, self._mesh, self._lock = jobs, mesh, threading.Lock()
        self._waiting: dict[int, tuple[Any, Future[Any]]] = {}

    def run(self, job: Callable[[Batch, T], R], numbered: tuple[int, T]) -> R:
        try:
            return job(functools.partial(self._call, numbered[0]), numbered[1])
        finally:
            with self._lock:
                self._unfinished -= 1
                self._serve()

    def _call(self, number: int, function: Callable[..., R], *arguments: Any) -> R:
        result: Future[R] = Future()
        with self._lock:
            self._waiting[number] = (function, arguments), result
            self._serve()
        return result.result()

    def _serve(self) -> None:
        if len(self._waiting) < self._unfinished:
            return
        groups: dict[Any, list[tuple[Any, Any, Future[Any]]]] = {}
        for number in sorted(self._waiting):
            call, result = self._waiting.pop(number)
            leaves, structure = jax.tree.flatten(call)
            kinds = tuple(np.shape(leaf) if eqx.is_array(leaf) else leaf for leaf in leaves)
            own = (*eqx.partition(call, eqx.is_array), result)
            groups.setdefault((structure, kinds), []).append(own)
        for group in groups.values():
            arrays, others, results = zip(*group, strict=True)
            # Few batch sizes make few programs.
            padded = [arrays[i % len(group)] for i in range(bucket(len(group), 4, 4))]
            try:
                found = across_starts(_applied, others[0], padded, self._mesh)
            except Exception as error:
                for result in results:
                    result.set_exception(error)
            else:
                for result, value in zip(results, found, strict=False):
                    result.set_result(value)


def _applied(others: Any, arrays: Any) -> Any:
    function, arguments = eqx.combine(arrays, others)
    return function(*arguments)
