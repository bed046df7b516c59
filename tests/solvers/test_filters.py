"""The banded filters against dense matrices and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter

from jaxsid.records.data import Record
from jaxsid.solvers.filters import Path, Series, Whitening

LENGTHS = 40, 1, 25


def records(missing=0.0):
    rng = np.random.default_rng(0)
    return [
        Record(rng.normal(size=(n, 2)), np.where(rng.random((n, 1)) < missing, np.nan, 1.0))
        for n in LENGTHS
    ]


def test_each_record_responds_from_rest_at_its_own_first_input():
    b, a, parts = [0.5, -0.2], [1, -1.2, 0.5], records()
    rested = [np.r_[np.full(300, u[0, 1]), u[:, 1]] for u, _ in parts]
    expected = np.concatenate([lfilter([0, 0, 0, *b], a, u)[300:] for u in rested])
    assert_allclose(Series(parts, 0).response(Path(1, 3, tuple(b), tuple(a))), expected)


@pytest.mark.parametrize("missing", [0, 0.6])
@pytest.mark.parametrize(("ar", "ma"), [([-0.95], [-0.5]), ([-1.2, 0.5], [0.3]), ([], [0.4, 0.2])])
def test_whitening_is_the_cholesky_factor_of_the_measured_rows(ar, ma, missing):
    series, impulse = Series(records(missing), 0), lfilter([1, *ma], [1, *ar], np.eye(1, 2000)[0])
    lags = np.correlate(impulse, impulse, "full")[1999:]
    seen = series.measured
    factor = np.linalg.cholesky(block_diag(*(toeplitz(lags[:n]) for n in LENGTHS))[seen][:, seen])
    signal = np.random.default_rng(1).normal(size=series.rows)
    whitening = Whitening(series, ar, ma, 0)
    innovations = whitening(signal)
    assert_allclose(innovations[seen], np.linalg.solve(factor, signal[seen]), atol=1e-5)
    assert_allclose(whitening.log_determinant, 2 * np.log(factor.diagonal()).sum(), atol=1e-5)
    assert_allclose(whitening.transposed(innovations) @ signal, innovations @ innovations)
