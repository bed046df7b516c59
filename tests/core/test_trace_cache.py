"""Traces that are kept between runs."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxsid import Lags
from jaxsid.core import compile_cache
from jaxsid.core.precision import kernel
from tests.handmade import Leaky, linear

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's are kept")
X = np.array([1.0, 2.0])


@pytest.fixture
def run_afresh(tmp_path, monkeypatch):
    """Calls a cell through a new kernel, as a new process would; gives the traces so far too."""
    monkeypatch.setattr(compile_cache, "folder_in_use", tmp_path)
    traces = []

    def output(cell, x):
        traces.append(cell)
        return {"y": cell.output(np.zeros(cell.hidden_size), x)}

    return lambda cell, x=X: (kernel(output)(cell, x)["y"], len(traces))


def test_a_program_is_traced_once_for_all_values_of_one_shape(run_afresh):
    for weights, x, traces in (([3, 4], X, 1), ([5, 6], -X, 1), ([7], X[:1], 2)):
        y, count = run_afresh(linear(weights, Lags(nb=len(weights))).cell, x)
        assert_allclose(y, np.dot(weights, x))
        assert count == traces


def test_a_users_code_is_always_traced_since_it_may_have_changed(run_afresh, tmp_path):
    assert [run_afresh(Leaky.random(2, 1))[1] for _ in range(2)] == [1, 2]
    assert not any(tmp_path.iterdir())


def test_a_truncated_trace_is_made_again(run_afresh, tmp_path):
    cell = linear([3, 4], Lags(nb=2)).cell
    run_afresh(cell)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    y, count = run_afresh(cell)
    assert_allclose(y, 11)
    assert (count, run_afresh(cell)[1]) == (2, 2)
