"""The scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest

import jaxsid
from tests.analysis.models import first_order

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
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
    with pytest.raises(jaxsid.InputError, match=r"such as jaxsid\.fit_process, not 'process'"):
        jaxsid.Regressor("process").fit(X, y)
    fitted = jaxsid.Regressor("arx", na=1, nb=1).fit(X, y)
    for y_start, message in ((y, "none of X"), (y[:0], "needs 1 samples")):
        with pytest.raises(jaxsid.InputError, match=message):
            fitted.predict(X, y_start)


@pytest.mark.parametrize("gaps", ["scattered", "before each split", "lab values", "inputs"])
def test_a_search_with_missing_samples_finds_the_degree(gaps):
    u, y, rows = X.copy(), plant(X, square=1.0), np.arange(300)
    if gaps == "inputs":
        u[[50, 99, 150, 250]] = np.nan
    else:
        missing = {"scattered": rows % 37 == 5, "before each split": rows % 100 > 90}
        y[missing.get(gaps, rows % 7 > 1)] = np.nan
    search = GridSearchCV(
        jaxsid.Regressor(na=1, nb=1), {"degree": [1, 2]}, cv=TimeSeriesSplit(2), error_score="raise"
    )
    assert search.fit(u, y).best_params_ == {"degree": 2}
    assert search.best_score_ > (0.95 if gaps == "inputs" else 1 - 1e-9)
    assert (np.isnan(search.predict(u)) == np.isnan(u[:, 0])).all()


def test_the_score_is_r2_on_each_outputs_own_rows():
    y = np.c_[plant(X, square=1.0), plant(X, square=-0.3)]
    fitted = jaxsid.Regressor("arx", na=1, nb=1, start="zeros").fit(X, y)
    predicted, weights = fitted.predict(X), np.linspace(1, 3, 300)
    assert fitted.score(X, y, weights) == pytest.approx(
        r2_score(y, predicted, sample_weight=weights)
    )
    expected = r2_score(y[100:, 0], predicted[100:, 0]) + r2_score(y[:, 1], predicted[:, 1])
    y[:100, 0] = np.nan
    assert fitted.score(X, y) == pytest.approx(expected / 2)
    with pytest.raises(jaxsid.InputError, match="no output has two measured"):
        fitted.score(X, np.nan * y)


def test_a_diverging_run_scores_below_any_other():
    fitted = jaxsid.Regressor(lambda data: first_order(1e3)).fit(X, plant(X))
    with pytest.warns(jaxsid.DivergenceWarning):
        assert -np.inf < fitted.score(X, plant(X)) < -1e50


def test_frames_of_outputs_are_read_by_name():
    y = pd.DataFrame({"level": plant(X), "flow": 5 + plant(-2 * X)})
    fitted = jaxsid.Regressor("arx", na=[[1, 0], [0, 1]], nb=1).fit(X[:200], y[:200])
    shuffled = y.assign(note="text")[["flow", "note", "level"]]
    np.testing.assert_allclose(fitted.predict(X[9:], shuffled[9:10]), y[9:], atol=1e-9)
    assert fitted.score(X[200:], shuffled[200:]) == pytest.approx(1)
    with pytest.raises(jaxsid.InputError, match="no output named 'flow'"):
        fitted.predict(X, y[:1].rename(columns={"flow": "speed"}))
