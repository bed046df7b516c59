"""Physical models of four public rigs, fitted to their training records and scored on the tests.

python -m experiments.physical.rigs FOLDER [SET...]
"""

import sys
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxsid
from experiments.benchmarks.harness import DataSet, data_sets
from jaxsid import Parameter


def positive(value: Any, unit: str = "") -> Parameter:
    return Parameter(value, lower=0, unit=unit)


def emps(data: jaxsid.Data, **options: Any) -> jaxsid.Model:
    """A rigid body with viscous and Coulomb friction."""

    def rates(x: Any, u: Any, p: Any) -> Any:
        friction = p["viscous"] * x[1] + p["Coulomb"] * jnp.tanh(x[1] / 1e-3) + p["offset"]
        return jnp.array([x[1], (35.15065 * u[0] - friction) / p["mass"]])

    guesses = {
        "mass": positive(50, "kg"),
        "viscous": positive(100, "N s/m"),
        "Coulomb": positive(10, "N"),
        "offset": Parameter(0, unit="N"),
    }
    return jaxsid.ode(data, rates, state={"position": 0, "speed": 0}, parameters=guesses, **options)


def cascaded_tanks(data: jaxsid.Data, **options: Any) -> jaxsid.Model:
    """Torricelli's law in two tanks. Part of what the upper one spills falls into the lower."""

    def rates(x: Any, u: Any, p: Any) -> Any:
        # The upper level is not measured, so it counts in heights of its tank.
        upper, lower = jnp.sqrt(jnp.maximum(x[0], 0)), jnp.sqrt(jnp.maximum(x[1] - p["zero"], 0))
        spill, over = jnp.maximum(x[0] - 1, 0), jnp.maximum(x[1] - p["brim"], 0)
        return jnp.array(
            [
                p["pump"] * (u[0] - p["dead band"]) - p["upper drain"] * upper - spill / 4,
                p["transfer"] * upper - p["lower drain"] * lower + p["caught"] * spill - over / 4,
            ]
        )

    guesses = {
        "pump": positive(0.004),
        "dead band": 0.0,
        "upper drain": positive(0.015),
        "transfer": positive(0.15),
        "lower drain": positive(0.05),
        "caught": positive(1.0),
        "zero": 0.0,
        "brim": Parameter(10.0, lower=9, upper=14),
    }
    return jaxsid.ode(
        data,
        rates,
        lambda x, u, p: jnp.minimum(x[1], 10),
        state={"upper": 0.5, "lower": 5},
        parameters=guesses,
        **options,
    )


def tclab(data: jaxsid.Data, **options: Any) -> jaxsid.Model:
    """A heater and its lagging sensor. The room is not logged, so it is a state that stays put."""

    def rates(x: Any, u: Any, p: Any) -> Any:
        sensor, heater, room = x
        warming = (p["gain"] * u[0] + room - heater) / p["heater lag"]
        return jnp.array([(heater - sensor) / p["sensor lag"], warming, 0])

    guesses = {
        "gain": positive(0.5, "°C/%"),
        "heater lag": positive(100, "s"),
        "sensor lag": positive(20, "s"),
    }
    state = {"sensor": 24, "heater": 24, "room": 24}
    return jaxsid.ode(data, rates, state=state, parameters=guesses, **options)


def battery(data: jaxsid.Data, **options: Any) -> jaxsid.Model:
    """An open-circuit voltage, and three resistances that rise near empty. Two have lags."""
    charges = np.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.05])

    def rates(x: Any, u: Any, p: Any) -> Any:
        return jnp.append(u[0] / (2.9 * 3600), (u[0] - x[1:]) / p["lags"])

    def voltage(x: Any, u: Any, p: Any) -> Any:
        resistances = p["resistances"] + p["when empty"] * jnp.exp((0.1 - x[0]) / p["knee"])
        return jnp.interp(x[0], charges, p["open circuit"]) + resistances @ jnp.append(u[0], x[1:])

    guesses = {
        "lags": positive([10, 200], "s"),
        "resistances": positive([0.03, 0.01, 0.01], "Ω"),
        "when empty": positive([0.01, 0.01, 0.01], "Ω"),
        "knee": positive(0.05),
        "open circuit": Parameter(3.2 + charges, prior=0.3, unit="V"),
    }
    state = {"charge": 1, "fast current": 0, "slow current": 0}
    return jaxsid.ode(data, rates, voltage, state=state, parameters=guesses, **options)


def training_records(data_set: DataSet) -> jaxsid.Data:
    data = data_set.train()
    channels = replace(data.channels, sample_time=data_set.entry["sample_time"])
    return data.with_records(data.records, channels)


if __name__ == "__main__":
    sets = data_sets(sys.argv[1])
    fits: list[tuple[Any, Any]] = [(emps, {"horizon": 1}), (emps, {"disturbance": "auto"})]
    for start, options in [*fits, *((each, {}) for each in (emps, cascaded_tanks, tclab, battery))]:
        if start.__name__ in (sys.argv[2:] or sets):
            own = sets[start.__name__]
            records = training_records(own)
            model = jaxsid.train(start(records), records, **options)
            print(f"{own.name} {options}\n{jaxsid.parameters(model)}")
            print(f"test RMSE: {own.test_errors(model)}\n")
