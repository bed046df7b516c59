"""Every family through the same features: they are the model's, not the cell's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxsid
from jaxsid import Data, Lags, cli, predict, score
from tests import oracles
from tests.handmade import Leaky

LAGS = Lags(na=1, nb=1, nk=1)
FAMILIES = {
    "arx": lambda data: jaxsid.fit_arx(data, LAGS),
    "polynomial": lambda data: jaxsid.fit_polynomial(data, LAGS, degree=3, terms=5),
    "rbf": lambda data: (
        jaxsid.fit_pareto_rbf(
            data, LAGS, population=8, generations=2, candidates=16, max_centres=4
        ).best
    ),
    "mlp": lambda data: jaxsid.mlp(data, LAGS, hidden=(4, 3)),
    "rmlp": lambda data: jaxsid.rmlp(data, LAGS, hidden=(4, 3)),
    "state-space": lambda data: jaxsid.state_space(data, order=3, hidden=3),
    "Leaky": lambda data: jaxsid.Model.for_data(Leaky.random(4, 2), data, LAGS),
}


def records(*seeds):
    u, y = zip(*(oracles.coupled_plant(150 + seed, seed, 0.02) for seed in seeds), strict=True)
    y[0][70, 1] = np.nan
    return Data(u=u, y=y, inputs=["fuel", "air"], outputs=["speed", "heat"], sample_time=0.5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_predicts_saves_and_shows(family, tmp_path, capsys):
    data, fresh = records(0, 1), records(2, 3)
    start = FAMILIES[family](data)
    model = jaxsid.train(start, data, iterations=40)
    assert model.family == family and model.parameter_count == start.parameter_count
    assert score(model, data).relative_mse.sum() < score(start, data).relative_mse.sum()

    path = tmp_path / "plant.jaxsid"
    jaxsid.save(model, path)
    loaded = jaxsid.load(path, cells=[Leaky])
    second = fresh.with_records(fresh.records[1:])
    for horizon in (1, 3, "free"):
        assert (score(model, fresh, horizon).fit > 85).all()
        predicted = predict(model, fresh, horizon)
        assert [part.shape for part in predicted] == [(152, 2), (153, 2)]
        assert_array_equal(predict(loaded, second, horizon)[0], predicted[1])
    continued = jaxsid.simulate(model, second.u[0][model.warmup :], second[: model.warmup])
    assert_allclose(continued, predicted[1][model.warmup :], rtol=1e-12)

    with pytest.raises(SystemExit) as stop:
        cli.run(["show", str(path)])
    printed = capsys.readouterr()
    if family == "Leaky":  # The command line never imports a class that a file names.
        assert stop.value.code == 2 and "Leaky" in printed.err
    else:
        assert stop.value.code == 0 and family in printed.out and "speed, heat" in printed.out
