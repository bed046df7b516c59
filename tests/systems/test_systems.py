import numpy as np
import pytest
import scipy.signal

from jaxsid import InputError, systems


def delayed(x, lag):
    return np.concatenate([np.zeros(lag), x[:-lag]])


def kondo_map(system, u, y):
    y1, y2, y3, u1, u2 = (delayed(*pair) for pair in [(y, 1), (y, 2), (y, 3), (u, 1), (u, 2)])
    if system == 7:
        return (y1 * y2 * y3 * u2 * (y3 - 1) + u1) / (1 + y2**2 + y3**2)
    return -0.5 * y2 + 0.7 * u1 * y1 + 0.6 * u2**2 + 0.2 * y1**3 - 0.7 * u2**2 * y2


def test_prbs_has_maximal_length():
    u = systems.prbs(127, key=3)
    assert [u @ np.roll(u, lag) for lag in range(127)] == [127] + [-1] * 126
    held = systems.prbs(100, hold=3, order=4, levels=(0.1, 0.7))
    assert set(held) == {0.1, 0.7}
    assert (held[:99].reshape(-1, 3) == held[:99:3, None]).all()
    assert (held[45:] == held[:-45]).all()
    assert (systems.prbs(127, key=4) != u).any()


def test_aprbs_keeps_to_its_holds_and_levels():
    u = systems.aprbs(5000, hold=(3, 7), levels=(2, 5))
    assert set(np.diff(np.flatnonzero(np.diff(u)))) == {3, 4, 5, 6, 7}
    assert len(u) == 5000 and 2 <= u.min() < 2.1 and 4.9 < u.max() <= 5


def test_multisine_has_equal_lines_in_its_band_only():
    u = systems.multisine(400, (1.5, 10), period=200, odd=True, sample_time=0.01)
    spectrum = np.abs(np.fft.rfft(u[:200]))
    assert np.flatnonzero(spectrum > 1e-9).tolist() == list(range(3, 20, 2))
    np.testing.assert_allclose(spectrum[3:20:2], spectrum[3])
    assert np.abs(u).max() == 1 and (u[:200] == u[200:]).all()
    power = [systems.multisine(1000, (0, 0.2), phases=p).var() for p in ("random", "schroeder")]
    assert power[1] > 1.5 * power[0]


@pytest.mark.parametrize("method", ["linear", "logarithmic"])
def test_chirp_matches_scipy(method):
    t = np.arange(500) * 0.1
    u = systems.chirp(500, (0.1, 2), logarithmic=method != "linear", sample_time=0.1)
    np.testing.assert_allclose(u, scipy.signal.chirp(t, 0.1, t[-1], 2, method, -90), atol=1e-9)


@pytest.mark.parametrize("system", [7, 9])
def test_kondo_noise_enters_where_asked(system):
    data = systems.kondo_records(system, records=200)
    residuals = [y - kondo_map(system, u, y) for u, y in zip(data.u, data.y, strict=True)]
    assert np.var(residuals) == pytest.approx(0.1, rel=0.05)
    assert system == 7 or np.abs(data.y).max() <= 3
    clean = systems.kondo_records(system, 4000, noise=0, noise_in="observation")
    np.testing.assert_allclose(clean.y, kondo_map(system, clean.u, clean.y), atol=1e-12)
    seen = systems.kondo_records(system, 4000, noise_in="observation")
    assert np.var(seen.y - clean.y) == pytest.approx(0.1, rel=0.08)


def test_chong_checksums():
    training, ramp = systems.chong_training(), systems.chong_test("ramp")
    assert len(training) == 620 and len(ramp) == 200
    found = [training.u.sum(), training.y.sum(), training.y.max()]
    np.testing.assert_allclose(found, [309.225, 1112.8127792865, 4.9842323861], rtol=0, atol=1e-9)
    np.testing.assert_allclose([ramp.u.sum(), ramp.y.sum()], [100, 287.5623074], rtol=0, atol=1e-7)
    sinusoid, noisy = systems.chong_test("sinusoid"), systems.chong_test("noisy-ramp")
    assert len(sinusoid) == 160 and sinusoid.u[20] == pytest.approx(0.9)
    assert np.std(noisy.u - ramp.u) == pytest.approx(0.1, rel=0.15)
    np.testing.assert_allclose(noisy.y, 0.8 * delayed(noisy.y, 1) + noisy.u**3, atol=1e-12)


@pytest.mark.parametrize("name", systems.EXAMPLES)
def test_examples_are_seeded_and_have_a_clean_twin(name):
    data, clean = systems.example(name), systems.example(name, noise=0)
    assert len(data) == 1000 and np.isfinite(data.y).all()
    np.testing.assert_array_equal(data.y, systems.example(name).y)
    np.testing.assert_array_equal(data.u, clean.u)
    assert (data.y != clean.y).any() == (systems.EXAMPLES[name].noise > 0)
    assert (clean.y.std(axis=0) > 0.01).all()
    assert (systems.example(name, key=1).u != data.u).any()
    assert len(systems.example(name, samples=1)) == 1


def test_examples_follow_their_stated_equations():
    data = systems.example("polynomial")
    y1, y2, u1, u2 = (delayed(x, lag) for x in (data.y, data.u) for lag in (1, 2))
    expected = 0.5 * y1 - 0.2 * y2 + 0.8 * u1 + 0.3 * u2**2 - 0.2 * y1 * u1
    np.testing.assert_allclose(data.y, expected, atol=1e-12)
    data = systems.example("linear", noise=0)
    expected = scipy.signal.lfilter([0, 0.12, 0.08], [1, -1.5, 0.7], data.u)
    np.testing.assert_allclose(data.y, expected, atol=1e-12)
    assert np.flatnonzero(systems.example("dead-time", noise=0).y)[0] == 30
    loop = systems.example("pi-constant")
    np.testing.assert_allclose(loop.u, -2 * loop.y - 0.3 * loop.y.cumsum(), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: systems.example("narenda"), "narendra"),
        (lambda: systems.example("linear", samples=0), "samples"),
        (lambda: systems.example("linear", noise=-1), "standard deviation"),
        (lambda: systems.kondo_records(9, noise=50), "diverged"),
        (lambda: systems.chong_test("step"), "sinusoid"),
        (lambda: systems.aprbs(10, hold=(5, 2)), "shortest"),
        (lambda: systems.aprbs(10, hold=5), "shortest"),
        (lambda: systems.prbs(10, levels=(1, 0)), "low, high"),
        (lambda: systems.prbs(10, levels=5), "low, high"),
        (lambda: systems.multisine(10, 0.1), "two values"),
        (lambda: systems.multisine(10, (0.01, 0.02)), "no harmonic"),
        (lambda: systems.chirp(10, (0, 0.6)), "Nyquist"),
        (lambda: systems.chirp(10, (0, 0.1), logarithmic=True), "frequency 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
