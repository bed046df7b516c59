"""Models and records that the analysis, picture and report tests share."""

import functools

import numpy as np
from scipy.signal import lfilter

import jaxsid
from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.cells.rbf import RBF
from jaxsid.fit.mlp import mlp
from jaxsid.fit.rmlp import rmlp
from jaxsid.fit.state_space import state_space

FAMILIES = ("arx", "polynomial", "rbf", "mlp", "rmlp", "state-space", "ensemble")


def first_order(pole, gain=1.0, bias=0.0):
    """y(t) = pole y(t-1) + gain u(t-1) + bias."""
    return jaxsid.Model(
        Linear(np.array([[pole, gain]], float), np.array([bias])), jaxsid.Lags(1, 1)
    )


def first_order_record(pole, samples, seed, colour=0.0, noise=1.0):
    """A record for which `first_order(pole)` is the true model."""
    white, error = np.random.default_rng(seed).normal(size=(2, samples))
    u = lfilter([1], [1, -colour], white)
    y = lfilter([0, 1], [1, -pole], u) + noise * lfilter([1], [1, -pole], error)
    return jaxsid.Data(u=u, y=y)


def polynomial(terms, coefficients):
    """A model in y(t-1), which is factor 0, and u(t-1), which is factor 1."""
    return jaxsid.Model(Polynomial.of([terms], [coefficients], 2), jaxsid.Lags(1, 1))


def mimo_record(key, samples=600):
    return jaxsid.systems.example("mimo", samples, key)


@functools.cache
def mimo_model(family):
    """A model of the two-by-two example plant. The networks are left untrained."""
    data, lags, random = mimo_record(0), jaxsid.Lags(1, 2, 0), np.random.default_rng(0)
    centres, weights = random.normal(size=(3, 6)), 0.3 * random.normal(size=(2, 3))
    return {
        "arx": lambda: jaxsid.fit_arx(data, lags),
        "polynomial": lambda: jaxsid.fit_polynomial(data, lags, degree=2, terms=7),
        "rbf": lambda: jaxsid.Model.for_data(RBF(centres, 2.0, weights, np.zeros(2)), data, lags),
        "mlp": lambda: mlp(data, lags, hidden=(4,)),
        "rmlp": lambda: rmlp(data, hidden=(3,)),
        "state-space": lambda: state_space(data, order=2, hidden=2),
        "ensemble": lambda: jaxsid.Ensemble([mimo_model("arx"), mimo_model("rmlp")], [0.9, 0.1]),
    }[family]()


def mimo_front():
    members = tuple(jaxsid.calibrate(mimo_model(f), mimo_record(1)) for f in FAMILIES[:2])
    return jaxsid.ParetoSet(members, {"size": np.array([3, 9])}, np.array([0.3, 0.1]), 1)
