"""The scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest

import jaxsid

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = np.random.default_rng(0).uniform(-1, 1, (300, 1))


def plant(u, square=0.0):
    y = np.zeros(len(u))
    for t in range(1, len(u)):
        y[t] = 0.8 * y[t - 1] + u[t - 1, 0] + square * u[t - 1, 0] ** 2
    return y


def test_a_grid_search_over_a_pipeline_finds_the_degree():
    pipeline = make_pipeline(StandardScaler(), jaxsid.Regressor(na=1, nb=1))
    search = GridSearchCV(pipeline, {"regressor__degree": [1, 2]}, cv=TimeSeriesSplit(2))
    y = plant(X, square=1.0)
    search.fit(5 + 10 * X, y)
    assert search.best_params_ == {"regressor__degree": 2} and search.best_score_ > 1 - 1e-9
    restarted = search.best_estimator_.predict(5 + 10 * X[50:], y_start=y[50:52])
    np.testing.assert_allclose(restarted, y[50:], atol=1e-7)


@pytest.mark.parametrize("family", ["arx", "rbf", "mlp", "rmlp", "state-space"])
def test_every_family_runs_in_a_search(family):
    regressor = jaxsid.Regressor(family, na=1, nb=1, hidden=2, order=1, max_centres=4)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), regressor),
        {"regressor__iterations": [2 if family == "rbf" else 15]},
        cv=TimeSeriesSplit(2, max_train_size=100, test_size=50),
        refit=False,
        error_score="raise",
    )
    assert search.fit(X, plant(X)).best_score_ > 0.9


def test_predict_starts_where_it_says():
    y = plant(X)
    fitted = jaxsid.Regressor("arx", na=1, nb=1).fit(X[:200], y[:200])
    np.testing.assert_allclose(fitted.predict(X[200:]), y[200:], atol=1e-9)
    assert abs(fitted.predict(X)[0] - y[200]) < 1e-9 < abs(y[200] - y[0])
    np.testing.assert_allclose(fitted.predict(X[9:], y_start=y[9:10]), y[9:], atol=1e-9)
    from_rest = clone(fitted).set_params(start="zeros").fit(X[:200], y[:200])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(from_rest)).predict(X), y, atol=1e-9)


def test_frames_several_outputs_and_a_function_as_the_family():
    frame = pd.DataFrame({"valve": X[:, 0]})
    y = pd.DataFrame({"level": plant(X), "flow": plant(X[::-1])})
    fitted = jaxsid.Regressor(lambda data: jaxsid.fit_arx(data, jaxsid.Lags(na=1, nb=1)))
    fitted.fit(frame, y)
    assert (fitted.model_.inputs, fitted.model_.outputs) == (("valve",), ("level", "flow"))
    assert fitted.predict(frame).shape == (300, 2)
    np.testing.assert_allclose(fitted.predict(frame, y[:1])[:, 0], y["level"], atol=1e-9)


def test_bad_input_is_named():
    y = plant(X)
    with pytest.raises(NotFittedError):
        jaxsid.Regressor().predict(X)
    for options in ({"family": "lstm"}, {"start": "guess"}):
        with pytest.raises(jaxsid.InputError, match=repr(*options.values())):
            jaxsid.Regressor(**options).fit(X, y)
    fitted = jaxsid.Regressor("arx", na=1, nb=1).fit(X, y)
    for y_start, message in ((y, "none of X"), (y[:0], "needs 1 samples")):
        with pytest.raises(jaxsid.InputError, match=message):
            fitted.predict(X, y_start)
