"""`identify` from end to end, at the least effort."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, systems
from jaxsid.fit.family import built_in
from jaxsid.fit.scope import scope_of
from jaxsid.model.loops import runs_natively

LAGGED = {"effort": "quick", "families": ["arx", "polynomial"]}


def error(model, name, **options):
    fresh = systems.example(name, 1500, key=99, noise=0, **options)
    return float(np.sqrt(jaxsid.score(model, fresh).relative_mse).max())


def same(front, other):
    leaves = [jax.tree.leaves(each.members) for each in (front, other)]
    return len(leaves[0]) == len(leaves[1]) and all(map(np.array_equal, *leaves))


def test_a_nonlinear_plant_gives_a_front_from_linear_to_accurate():
    front = jaxsid.identify(systems.example("wiener-hammerstein"), effort="quick")
    assert (np.diff(front.sizes) > 0).all() and (np.diff(front.errors) < 0).all()
    assert error(front, "wiener-hammerstein") < 0.05 < error(front[0], "wiener-hammerstein")
    fresh = systems.example("wiener-hammerstein", key=5)
    _, lower, upper = jaxsid.predict_interval(front, fresh, 0.9)
    assert np.mean((lower <= fresh.y) & (fresh.y <= upper)) > 0.8
    # The folds' models saw fewer rows than the final one, so the band may be wider than need be.
    assert np.mean(upper - lower) / 2 < 4 * jaxsid.score(front, fresh).rmse
    for member in front:
        assert np.abs(jaxsid.simulate(member, 1.3 * fresh.u, fresh)).max() < 20


def test_the_best_model_of_a_linear_plant_is_linear():
    best = jaxsid.identify(systems.example("linear"), effort="quick").best
    assert best.family in ("arx", "process") or "linear" in best.structure
    assert error(best, "linear") < 0.02


def test_a_noise_free_polynomial_plant_is_recovered_exactly():
    best = jaxsid.identify(systems.example("polynomial")).best
    assert (best.family, best.parameter_count) == ("polynomial", 5)
    assert error(best, "polynomial") < 1e-9


def test_a_direct_term_is_found_in_open_loop():
    best = jaxsid.identify(systems.example("chong"), **LAGGED).best
    assert "u(t)^3" in str(jaxsid.equation(best))


@pytest.mark.parametrize("name", ["dead-time", "outliers", "irrelevant-input", "mimo"])
def test_awkward_plants(name):
    front = jaxsid.identify(systems.example(name), **LAGGED)
    assert error(front, name) < 0.2


def test_units_and_offsets_do_not_matter():
    data = systems.example("duffing", 600)
    moved = Data(u=1e-4 * data.u + 7, y=3e5 * data.y - 1e7)
    errors = [jaxsid.identify(each, **LAGGED).errors.min() for each in (data, moved)]
    assert errors[1] == pytest.approx(errors[0], rel=0.2)


def test_a_loop_at_constant_setpoint_is_named_and_not_inverted():
    front = jaxsid.identify(systems.example("pi-constant"), effort="quick")
    assert "too little" in " ".join(front.notes)
    for member in front:
        state = member.initial_state(np.zeros(20), np.zeros(20))
        assert member.output(state, 0.0) == member.output(state, 1.0)


def test_noise_is_answered_with_a_constant():
    u, y = np.random.default_rng(0).normal(size=(2, 400))
    front = jaxsid.identify(Data(u=u, y=y), **LAGGED)
    assert "constant" in " ".join(front.notes)
    assert np.ptp(jaxsid.simulate(front, u, "zeros")) < 0.5


def test_restrictions_hold():
    data = systems.example("dead-zone")
    front = jaxsid.identify(data, lags=Lags(2, 2, 1), max_parameters=6, horizon=20, **LAGGED)
    assert front.horizon == 20
    assert all(member.parameter_count <= 6 and member.history <= 2 for member in front)


def test_forecasting_gaps_and_several_records():
    generator = np.random.default_rng(0)
    ys = [
        np.sin(0.3 * np.arange(200) + phase) + 0.01 * generator.normal(size=200) for phase in (0, 1)
    ]
    ys[0][[50, 51, 120]] = np.nan
    front = jaxsid.identify(Data(y=ys), horizon=5, **LAGGED)
    assert front.errors[front.best_index] < 0.05


class Saturating(jaxsid.Cell):
    weights: np.ndarray
    squash: object = eqx.field(static=True, default=jax.numpy.tanh)

    def output(self, hidden, x):
        return self.weights[:1] * x[0] + self.weights[1] * self.squash(self.weights[2] * x[1])


def test_a_users_cell_and_validation_records():
    def record(seed):
        u, y = np.random.default_rng(seed).uniform(-2, 2, 300), np.zeros(300)
        for t in range(1, 300):
            y[t] = 0.7 * y[t - 1] + np.tanh(3 * u[t - 1])
        return Data(u=u, y=y)

    def start(data, seed):
        return jaxsid.Model.for_data(Saturating(np.ones(3) / 2), data, Lags(1, 1, 1), centre=False)

    front = jaxsid.identify(record(0), validation=record(1), cells=[start], **LAGGED)
    assert front.best.family == "Saturating"
    assert jaxsid.score(front, record(2)).rmse < 1e-4


def test_a_users_family_is_searched_and_grown_like_ours():
    class Powers(jaxsid.Cell):
        weights: np.ndarray

        def output(self, hidden, x):
            return sum(w * x ** (power + 1) for power, w in enumerate(self.weights))

    def start(delay, data, scope):
        return jaxsid.Model.for_data(Powers(np.ones(1)), data, Lags(nb=1, nk=delay), centre=False)

    def grow(model, scope, generator):
        return model.replaced(cell=Powers(np.append(model.cell.weights, 0.0)))

    u, noise = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    data = Data(u=u, y=np.roll(u + u**2, 2) + 0.01 * noise)
    family = jaxsid.Family("powers", lambda scope: [1, scope.delays[0]], start, grow)
    best = jaxsid.identify(data, families=[family]).best
    assert (best.family, best.parameter_count, best.history) == ("Powers", 2, 2)
    assert runs_natively(best) == runs_natively(jaxsid.fit_arx(data, Lags(1, 1)))
    with pytest.raises(InputError, match=r"Powers.output gives shape \(1,\), not \(2,\)"):
        jaxsid.identify(Data(u=u, y=np.c_[data.y, u]), families=[family], effort="quick")
    refusing = jaxsid.Family("deep", lambda scope: [300], start)
    with pytest.raises(InputError, match="300"):
        jaxsid.identify(data, families=["arx", refusing], effort="quick")


def test_a_checkpoint_is_not_reused_for_an_edited_cell(tmp_path):
    def search(shape, **options):
        class Static(jaxsid.Cell):
            weights: np.ndarray

            def output(self, hidden, x):
                return self.weights[:1] * shape(self.weights[1] * x)

        def start(data, seed):
            # Both cells start at an output of zero, so only their code tells them apart.
            return jaxsid.Model.for_data(Static(np.r_[0, 1.0]), data, Lags(0, 1, 0), centre=False)

        return jaxsid.identify(data, families=[], cells=[start], effort="quick", **options)

    u, noise = np.random.default_rng(0).uniform(-2, 2, (2, 300))
    data, path = Data(u=u, y=np.tanh(2 * u) + 0.01 * noise), tmp_path / "search"
    assert search(jax.numpy.sin, checkpoint=path).errors.min() > 0.05
    resumed = search(jax.numpy.tanh, checkpoint=path)
    assert resumed.errors.min() == search(jax.numpy.tanh).errors.min() < 0.02


def test_lab_values_of_a_curved_gain_give_a_nonlinear_model():
    def record(seed):
        generator = np.random.default_rng(seed)
        u = np.repeat(generator.uniform(-1, 1, 60), 25)
        return u, lfilter([0, 0.1], [1, -0.9], u + 0.6 * u**2) + 0.01 * generator.normal(size=1500)

    (u, y), fresh = record(0), record(1)
    front = jaxsid.identify(Data(u=u, y=np.where(np.arange(1500) % 8, np.nan, y)), **LAGGED)
    assert jaxsid.score(front, Data(u=fresh[0], y=fresh[1])).fit > 95


@pytest.mark.parametrize("closed", [False, True])
def test_a_drifting_log_gives_the_plants_gain(closed):
    generator = np.random.default_rng(3)
    moves = np.repeat(generator.uniform(0.5, 1, 16) * np.resize([1, -1], 16), 100)
    upset = lfilter([0.04], [1, -0.995], generator.normal(size=1600))
    upset, u, x = upset + 0.02 * generator.normal(size=1600), moves.copy(), np.zeros(1601)
    for t in range(1600):
        if closed:
            u[t] = (u[t - 1] if t else 0) + 0.02 * (moves[t] - x[t] - upset[t])
        x[t + 1] = 0.9 * x[t] + 0.2 * (u[t - 4] if t >= 4 else 0)
    front = jaxsid.identify(Data(u=u, y=x[:-1] + upset), effort="quick")
    assert front.best.family == "process"
    _, lower, upper = jaxsid.linearise(front, u=0).gain_interval(level=0.99)
    assert 1.5 < lower < 2 < upper < 2.5


def test_an_oscillation_without_inputs_is_forecast_and_not_averaged():
    y = lfilter([1], [1, -1.7, 0.92], np.random.default_rng(1).normal(size=1600))
    rbf = {"population": 8, "generations": 2, "max_centres": 3}
    for search, options in ((jaxsid.identify, LAGGED), (jaxsid.fit_pareto_rbf, rbf)):
        front = search(Data(y=y[:800]), **options)
        assert 1 < front.horizon < 20 and f"judged {front.horizon} steps" in " ".join(front.notes)
        assert jaxsid.score(front, Data(y=y[800:]), horizon=1).rmse < 1.1


@pytest.mark.parametrize("fault", ["zeros", "freeze", "code in the input"])
def test_a_failed_sensor_is_left_out_and_named(fault):
    generator = np.random.default_rng(2)
    u = np.repeat(generator.uniform(20, 30, 60), 15)
    y = 100 + lfilter([0, 0.45], [1, -0.85], u - 25) + 0.1 * generator.normal(size=900)
    if fault == "code in the input":
        u[333] = -9999
    else:
        y[333 : 338 if fault == "zeros" else 560] = 0 if fault == "zeros" else y[332]
    front = jaxsid.identify(Data(u=u, y=y), **LAGGED)
    assert jaxsid.linearise(front, u=25).gain == pytest.approx(3, rel=0.01)
    assert "333" in " ".join(front.notes)
    assert "333" not in " ".join(jaxsid.identify(Data(u=u, y=y), repair=False, **LAGGED).notes)


def test_an_interrupted_search_keeps_its_best_and_resumes_exactly(tmp_path):
    data, path = systems.example("saturation"), tmp_path / "search.checkpoint"
    options = {"effort": "quick", "families": ["arx", "polynomial", "state-space"]}
    calls = []

    def interrupt(stage, done, total):
        calls.append(stage)
        if calls.count("training") == 9:
            raise KeyboardInterrupt

    early = jaxsid.identify(data, checkpoint=path, progress=interrupt, **options)
    assert "interrupted" in " ".join(early.notes)
    assert error(early, "saturation") < 0.4
    assert same(jaxsid.identify(data, checkpoint=path, **options), jaxsid.identify(data, **options))
    with pytest.raises(InputError, match="not a checkpoint of a search on these data"):
        jaxsid.identify(data[:900], checkpoint=path, **options)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (10, {}, "too few rows"),
        (200, {"effort": "maximal"}, "quick, normal, thorough"),
        (200, {"families": ["lstm"]}, "no family 'lstm'"),
        (200, {"warmup": 0}, "warmup"),
        (200, {"max_parameters": 1, **LAGGED}, "raise max_parameters"),
        (200, {"validation": 0.25}, "Data is expected"),
        (200, {"horizon": 0}, "horizon"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(InputError, match=message):
        jaxsid.identify(systems.example("linear", rows), **options)


def test_an_unstable_plant_in_a_loop_keeps_its_pole():
    generator = np.random.default_rng(0)
    setpoint, u, y = np.repeat(generator.normal(size=40), 15), np.zeros(600), np.zeros(600)
    for t in range(599):
        u[t] = setpoint[t] - 0.6 * y[t]
        y[t + 1] = 1.1 * y[t] + u[t] + 0.01 * generator.normal()
    front = jaxsid.identify(Data(u=u, y=y), effort="quick", families=["arx"])
    assert "unstable" in " ".join(front.notes)
    assert abs(jaxsid.poles(front)[0]) == pytest.approx(1.1, abs=0.01)


def test_an_output_at_the_end_of_its_range_stays_there():
    data = systems.example("linear", 600)
    data = Data(u=data.u, y=data.y.clip(None, 0.4))
    front = jaxsid.identify(data, effort="quick")
    assert "stops at 0.4" in " ".join(front.notes)
    fresh = systems.example("linear", key=3, noise=0)
    predicted = jaxsid.simulate(front, 1.5 * fresh.u, "zeros")
    assert predicted.max() == pytest.approx(0.4)
    assert np.std(predicted - (1.5 * fresh.y).clip(None, 0.4)) < 0.03
    free = jaxsid.identify(data, rails=False, **LAGGED)
    assert not any("railed" in member.structure for member in free)


def test_direct_false_bars_the_present_input_from_given_lags():
    data = systems.example("chong", 300)
    front = jaxsid.identify(data, lags=Lags(2, 2, 0), direct=False, **LAGGED)
    singles = [member for member in front if member.family != "ensemble"]
    assert singles and all(member.regressors.u.lag.min(initial=1) == 1 for member in singles)


def test_a_state_space_start_without_kinks_can_grow():
    data = systems.example("duffing", 200)
    start = jaxsid.state_space(data, order=2, hidden=2)
    larger = built_in("state-space")[-1].grow(
        start, scope_of(data, None, "free", None, None), np.random.default_rng(0)
    )
    assert larger.parameter_count > start.parameter_count
    np.testing.assert_allclose(*(jaxsid.predict(model, data) for model in (larger, start)))
