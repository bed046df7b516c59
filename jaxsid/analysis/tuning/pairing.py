"""Which input should control which output, by Bristol's relative gains."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from jaxsid.core.errors import InputError
from jaxsid.records.channels import Channels, find_channels

Pairs = tuple[Int[np.ndarray, " loops"], Int[np.ndarray, " loops"]]
_RULED_OUT = 1e3


def relative_gains(
    gain: Float[np.ndarray, "outputs inputs"],
) -> Float[np.ndarray, "outputs inputs"]:
    """Each gain with the other loops open, over the same with them closed."""
    # An integrator's row is huge, and would pass the others off as rounding.
    gain = gain / np.maximum(abs(gain).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return gain * np.linalg.pinv(gain).T + 0.0


def chosen_pairs(relative: Float[np.ndarray, "outputs inputs"]) -> Pairs:
    """The outputs and their inputs, with the relative gains that are nearest to 1 by ratio."""
    cost = np.where(relative > 0, abs(np.log(np.maximum(relative, 1e-300))), _RULED_OUT)
    return linear_sum_assignment(cost)


def given_pairs(pairing: Any, channels: Channels) -> Pairs:
    named = isinstance(pairing, Mapping) and pairing
    if not named or not all(isinstance(name, str) for pair in pairing.items() for name in pair):
        raise InputError(f"a pairing maps each output's name to an input's, unlike {pairing!r}")
    outputs = find_channels(list(pairing), channels.outputs, "output")
    inputs = find_channels(list(pairing.values()), channels.inputs, "input")
    if min(len(set(inputs)), len(set(outputs))) < len(pairing):
        raise InputError("a pairing may use each input and each output once only")
    return np.array(outputs), np.array(inputs)
