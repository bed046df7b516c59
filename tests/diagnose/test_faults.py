"""Bad samples are found, at their rows, and nothing that a working plant does is taken for one."""

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, systems
from jaxsid.diagnose.faults import Fault, check_values, describe_faults, find_faults, repaired
from jaxsid.systems import plants

ROWS = 1200
TIME = np.arange(ROWS)
SEEDS = pytest.mark.parametrize("seed", range(3))


def lag(u, pole=0.85, delay=1):
    return lfilter([0] * delay + [1 - pole], [1, -pole], u)


def steps(generator, hold=12, rows=ROWS):
    return np.repeat(generator.uniform(-1, 1, rows // hold + 1), hold)[:rows]


def oven(seed, rows=ROWS, delay=1, hold=12):
    """Power of 20 to 30 in, and a temperature of 170 to 230 out: a gain of 6."""
    generator = np.random.default_rng(seed)
    moves = steps(generator, hold, rows)
    return 25 + 5 * moves, 200 + 30 * lag(moves, delay=delay) + 0.2 * generator.normal(size=rows)


def lost(data):
    """For each channel that loses samples, their rows in the first record."""
    before, after = (
        np.hstack(each.records[0]) for each in (data, repaired(data, find_faults(data)))
    )
    rows = [np.flatnonzero(column).tolist() for column in (np.isnan(after) & ~np.isnan(before)).T]
    return {name: own for name, own in zip(data.inputs + data.outputs, rows, strict=True) if own}


PATTERNS = {
    "once": [640],
    "runs": [*range(150, 156), *range(700, 704), *range(1000, 1010)],
    "tenth": sorted(np.random.default_rng(9).choice(ROWS, ROWS // 10, replace=False).tolist()),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("code", [-9999, 9999, 32767, 65535, 1e30, -1.7e308, -1, 0, -412.7])
@pytest.mark.parametrize("channels", ["u", "y", "uy"])
def test_error_codes_are_found(channels, code, pattern):
    signals, rows = dict(zip("uy", oven(len(pattern)), strict=True)), PATTERNS[pattern]
    for name in channels:
        signals[name][rows] = code
    assert lost(Data(**signals)) == dict.fromkeys(channels, rows)


@SEEDS
def test_a_code_within_the_range_is_found(seed):
    data = systems.example("linear", ROWS, key=seed)
    y = data.y.copy()
    y[PATTERNS["tenth"]] = -1
    assert lost(Data(u=data.u, y=y)) == {"y": PATTERNS["tenth"]}


def test_spikes_become_missing_and_nothing_else_does():
    data = systems.example("wiener-hammerstein")
    y, rows = data.y.copy(), [100, 400, 401, 777]
    y[rows] += [3, -2, -2, 1e6]
    assert lost(Data(u=data.u, y=y)) == {"y": rows}


@SEEDS
def test_the_spikes_of_the_example_are_those_that_were_added(seed):
    data, clean = (systems.example("outliers", key=seed, noise=noise) for noise in (None, 0))
    assert lost(data) == {"y": np.flatnonzero(abs(data.y - clean.y) > 0.5).tolist()}


@SEEDS
def test_faults_in_step_with_the_test_signal_are_not_taken_for_responses(seed):
    (u, y), rows = oven(seed), list(range(100, ROWS, 144))
    y[rows] += np.linspace(30, 40, len(rows))
    assert lost(Data(u=u, y=y)) == {"y": rows}


def test_spikes_in_an_input_are_found_if_the_output_ignores_them():
    (u, y), rows = oven(0), [90, 333, 600, 871, 1100]
    u[rows] += [61.2, -48.3, 77.1, 55.6, -70.9]
    assert lost(Data(u=u, y=y)) == {"u": rows}
    assert not lost(Data(u=u, y=y + 6 * lag(u - oven(0)[0])))


@pytest.mark.parametrize("delay", [0, 10, 250])
@pytest.mark.parametrize("power", [1, 2])
def test_a_spike_is_told_from_the_responses_to_doses(delay, power):
    generator = np.random.default_rng(delay)
    u = (generator.random(3000) < 0.02) * generator.uniform(1, 2, 3000) * (-1) ** np.arange(3000)
    y = lag(u**power, 0.5, delay) + 0.005 * generator.normal(size=3000)
    assert not lost(Data(u=u, y=y))
    row = next(row for row in range(1500, 3000) if not u[row - delay - 20 : row - delay + 20].any())
    y[row] += 0.8
    assert lost(Data(u=u, y=y)) == {"y": [row]}


@SEEDS
@pytest.mark.parametrize(("end", "decimals"), [(520, 9), (800, 9), (ROWS, 9), (800, 0)])
def test_a_frozen_output_is_found(seed, end, decimals):
    u, y = oven(seed)
    y = y.round(decimals)
    y[500:end] = y[499]
    found = lost(Data(u=u, y=y))
    assert list(found) == ["y"]
    # A coarse sensor may have shown the same reading just before or after.
    assert set(range(500, end)) <= set(found["y"]) <= set(range(490, end + 10))


@SEEDS
def test_a_frozen_input_is_found(seed):
    u, y = oven(seed)
    u += 0.02 * np.random.default_rng(seed + 10).normal(size=ROWS)
    u[500:800] = u[499]
    assert lost(Data(u=u, y=y)) == {"u": list(range(500, 800))}


@SEEDS
def test_a_stalled_logger_costs_an_input_only_if_it_may_have_moved(seed):
    u, y = oven(seed)
    u = np.column_stack([u, np.where(TIME < 900, 1.5, 2.5)])
    u[500:560], y[500:560] = u[499], y[499]
    faults = find_faults(Data(u=u, y=y))
    assert faults == (
        Fault("repeat", "u1", 0, 500, 560, u[499, 0]),
        Fault("repeat", "y", 0, 500, 560, y[499]),
    )


def test_faults_are_placed_in_their_record_and_channel():
    (u1, y1), (u2, y2) = oven(0), oven(1)
    u, y = (np.split(np.column_stack(pair), [500]) for pair in ((u1, u2), (y1, y2)))
    y[0][-2:, 1], y[1][:3, 1], u[1][40, 0], y[1][200:204, 0] = -999, -999, 32767, 0
    data = Data(u=u, y=y, inputs=["left", "right"], outputs=["front", "back"])
    faults = find_faults(data)
    assert faults == (
        Fault("code", "back", 0, 498, 500, -999),
        Fault("code", "left", 1, 40, 41, 32767),
        Fault("dropout", "front", 1, 200, 204, 0),
        Fault("code", "back", 1, 0, 3, -999),
    )
    assert (repaired(data, faults).missing, data.missing) == (10, 0)
    assert describe_faults(faults, 2) == [
        "'back' holds the error code -999 at rows 498 to 499 of record 1, 0 to 2 of record 2; "
        "5 samples are left out.",
        "'front' drops to zero at rows 200 to 203 of record 2; 4 samples are left out.",
        "'left' holds the error code 32767 at row 40 of record 2; 1 sample is left out.",
    ]


def test_many_faults_make_a_short_description():
    faults = [Fault("spike", f"y{row % 50}", 0, row, row + 1, 1.0) for row in range(5000)]
    sentences = describe_faults(faults, 1)
    assert len(" ".join(sentences)) < 700
    assert "4,400 samples" in sentences[-1]


def test_faults_are_found_in_lab_values_and_without_inputs():
    u, y = oven(0, 6000, delay=8, hold=90)
    y[np.arange(6000) % 20 > 0] = np.nan
    y[[1000, 4000]] = 0, -9999
    assert lost(Data(u=u, y=y)) == {"y": [1000, 4000]}
    y = 40 + lfilter([1], [1, -1.5, 0.8], np.random.default_rng(0).normal(size=ROWS))
    y[100], y[300:305], y[700:800] = y[100] + 17.3, 0, y[699]
    assert lost(Data(y=y)) == {"y": [100, *range(300, 305), *range(700, 800)]}


def test_a_code_in_a_constant_input_is_found():
    u, y = oven(0)
    assert lost(Data(u=np.column_stack([u, np.where(TIME == 70, -9999, 4)]), y=y)) == {"u2": [70]}


def test_a_code_is_found_far_into_a_long_record():
    u, y = oven(0, 60_000)
    u[51_234] = 0
    assert lost(Data(u=u, y=y)) == {"u": [51_234]}
    with pytest.raises(InputError, match="'u' is 0 at row 51234,"):
        check_values(Data(u=u, y=y))


def working_plants(seed):
    generator = np.random.default_rng(seed)
    u, noise = steps(generator), 0.01 * generator.normal(size=ROWS)
    y, step, impulse = lag(u) + noise, 1.0 * (TIME > 300), 1.0 * (TIME == 300)
    held = np.where((TIME > 400) & (TIME < 900), u[400], u)
    switched = (50 + 10 * u) * np.repeat(generator.random(ROWS // 10) < 0.85, 10)
    rain = (generator.random(ROWS) < 0.3) * generator.lognormal(0, 1.5, ROWS)
    wild = generator.standard_cauchy(ROWS)
    paused = np.where(abs(TIME - 600) < 200, 0.3, 100 * noise)
    return {
        "held setpoint": (held, lag(held) + noise),
        "upset at a held setpoint": (held, lag(held + (abs(TIME - 650) < 40)) + noise),
        "at rest": (held, lag(held).round(4)),
        "at rest, without a lag": (paused, lag(np.tanh(2 * paused), 0, 4)),
        "dead time": (steps(generator, 100), None),
        "switched off": (switched, lag(switched) + noise),
        "valve shut": (1.0 * (switched > 0), (switched > 0) * (80 + noise)),
        "coarse sensor": (u, (y * 8).round()),
        "slow sensor": (u, np.repeat(y[::15], 15)),
        "rails": (u, y.clip(-0.2, 0.3)),
        "dead zone": (u, y - y.clip(-0.2, 0.2)),
        "backlash, read without noise": (u, plants.run(plants.backlash, lag(u))),
        "low-flow cut-off": (u, np.where(y < -0.3, 0, y + 2)),
        "step test": (step, lag(step, 0.3, 20).round(3)),
        "impulse test": (100 * impulse + noise, lag(100 * impulse, 0, 30) + noise[::-1]),
        "pulse among steps": (u + 1000 * impulse, lag(u + 1000 * impulse, 0.7, 75) + noise),
        "rain": (rain, lag(np.sqrt(rain), 0.6, 3) + noise),
        "heavy tails": (wild, lag(np.tanh(wild)) + noise),
        "growth": (u, 1.03**TIME * (1 + noise / 10)),
        "lab values": (u, np.where(TIME % 10, np.nan, y)),
        "never measured": (np.column_stack([u, np.full(ROWS, np.nan)]), y),
        "constant": (np.ones(ROWS), np.ones(ROWS)),
        "short": (u[:5], y[:5]),
        "short records": (
            np.split(u, 60),
            [lag(part) + i for i, part in enumerate(np.split(u, 60))],
        ),
    }


@SEEDS
@pytest.mark.parametrize("name", working_plants(0))
def test_a_working_plant_has_no_faults(name, seed):
    u, y = working_plants(seed)[name]
    data = Data(u=u, y=lag(u, 0.3, 60) if y is None else y)
    assert not find_faults(data)
    check_values(data)


@pytest.mark.parametrize("noise", [None, 0])
@pytest.mark.parametrize("name", sorted(set(systems.EXAMPLES) - {"outliers"}))
def test_the_examples_have_no_faults(name, noise):
    data = systems.example(name, noise=noise)
    assert not find_faults(data)
    check_values(data)


FITS = {
    "arx": lambda data: jaxsid.fit_arx(data, Lags(1, 1)),
    "polynomial": lambda data: jaxsid.fit_polynomial(data, Lags(1, 1)),
    "rbf": lambda data: jaxsid.fit_pareto_rbf(data, Lags(1, 1), repair=False),
    "orders": jaxsid.search_arx_orders,
    "mlp": lambda data: jaxsid.mlp(data, Lags(1, 1), 3),
    "state space": lambda data: jaxsid.state_space(data, 1),
    "train": lambda data: jaxsid.train(jaxsid.mlp(data[:500], Lags(1, 1), 3), data),
}


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("channel", "code"), [("y", -9999), ("u", 32767), ("y", 0), ("u", -1)])
def test_direct_fits_refuse_an_error_code(fit, channel, code):
    signals = dict(zip("uy", oven(0), strict=True))
    signals[channel][640] = code
    with pytest.raises(InputError, match=f"'{channel}' is {code} at row 640, .* NaN"):
        FITS[fit](Data(**signals))


def test_a_refusal_names_the_record_and_its_advice_gives_the_right_gain():
    (u1, y1), (u2, y2) = oven(0), oven(1)
    y2[77] = -9999
    data = Data(u=[u1, u2], y=[y1, y2])
    with pytest.raises(InputError, match="row 77 of record 2"):
        FITS["arx"](data)
    model = FITS["arx"](repaired(data, find_faults(data)))
    assert float(jaxsid.static_gain(model)) == pytest.approx(6, rel=0.01)


def test_ordinary_outliers_and_traced_data_pass_the_check():
    for seed in range(5):
        assert check_values(systems.example("outliers", key=seed)) is None
    coded = np.where(TIME == 5, -9999, oven(0)[1])
    assert jax.jit(lambda y: (check_values(Data(y=y)), y[5])[1])(coded) == -9999
