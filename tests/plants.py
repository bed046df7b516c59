"""Continuous plants sampled by SciPy, and logs of them. Nothing here comes from jaxsid."""

import numpy as np
from scipy import signal


def step_response(numerator, denominator, dead_time, samples):
    """At samples 0, 1, ..., after a unit step at 0. The dead time is in whole tenths."""
    fine = signal.step((numerator, denominator), T=np.arange(10 * samples + 10) / 10)[1]
    return fine[np.maximum(10 * np.arange(samples) - round(10 * dead_time), 0)]


def respond(u, numerator, denominator, dead_time):
    """The response to an input that is held between samples, from rest at 0."""
    a, b, c, _ = signal.tf2ss(numerator, denominator)
    whole = int(np.floor(dead_time))
    part = 1 + whole - dead_time
    phi, full, *_ = signal.cont2discrete((a, b, c, 0), 1)
    new = signal.cont2discrete((a, b, c, 0), part)[1]
    x, y, padded = np.zeros(len(a)), np.empty(len(u)), np.r_[np.zeros(whole + 2), u]
    for t in range(len(u)):
        x = phi @ x + new[:, 0] * padded[t + 1] + (full - new)[:, 0] * padded[t]
        y[t] = c[0] @ x
    return y


def moves(rng, rows, hold):
    """Steps of uneven length and size, after a short rest at 0."""
    levels = np.r_[0, rng.uniform(-1, 1, 2 * rows // hold + 1)]
    return np.repeat(levels, rng.integers(hold // 2, 3 * hold // 2 + 1, len(levels)))[:rows]


def drift(rng, rows, size, pole=0.99):
    return signal.lfilter([size * np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=rows))


def lag_log(rng, rows=1200, upset=0.1, noise=0.02):
    """A log of 2 exp(-4.3 s) / ((20 s + 1) (5 s + 1)) that drifts."""
    u = moves(rng, rows, 60)
    y = respond(u, [2], [100, 25, 1], 4.3) + drift(rng, rows, upset)
    return u, y + noise * rng.normal(size=rows)


def loop_log(rng, rows=2000, setpoint=1.0):
    """A log of 2 exp(-5 s) / (20 s + 1) under PI control, against a drift."""
    pole = np.exp(-1 / 20)
    b, a = np.r_[np.zeros(6), 2 * (1 - pole)], np.array([1, -pole])
    control, summing = np.array([0.42, -0.4]), np.array([1, -1])
    upset = drift(rng, rows, 0.3) + 0.03 * rng.normal(size=rows)
    loop = np.polynomial.polynomial.polyadd(np.convolve(a, summing), np.convolve(b, control))
    u = signal.lfilter(np.convolve(control, a), loop, setpoint * moves(rng, rows, 150) - upset)
    return {"u": u, "y": signal.lfilter(b, a, u) + upset}
