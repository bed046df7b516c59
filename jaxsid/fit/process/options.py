"""What the user says of the paths, as rules in scaled units and samples."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.limits import LIMITS
from jaxsid.model.scaling import Scaling
from jaxsid.records.channels import find_channels
from jaxsid.records.data import Data
from jaxsid.solvers.process.forms import EQUAL_LAGS, FORMS, LONGEST_DELAY, Rules

OPTIONS = ("order", "underdamped", "integrator", "zero", "gain", "dead_time")


def path_rules(
    data: Data,
    scaling: Scaling,
    direct: Any,
    common: Mapping[str, Any],
    paths: Mapping[Any, Any],
    longest_delay: float = LONGEST_DELAY,
) -> list[list[Rules]]:
    """For each output and input. `paths` has options that replace the `common` ones."""
    flags = np.array(direct, object)
    if flags.shape not in ((), (len(data.inputs),)) or any(f not in (0, 1) for f in flags.flat):
        raise InputError(f"direct is True, False or a list of {len(data.inputs)} of those")
    earliest = np.where(np.broadcast_to(flags, len(data.inputs)), -1.0, 0.0).tolist()
    rows = data.longest
    longest_delay = min(rows // 3, longest_delay)
    own = _by_path(data, paths)
    rules = [
        [
            _rules(
                {**common, **own.get((output, source), {})},
                (low, max(longest_delay, low)),
                float(scaling.u_scale[source] / scaling.y_scale[output]),
                data.sample_time or 1.0,
            )
            for source, low in enumerate(earliest)
        ]
        for output in range(len(data.outputs))
    ]
    if (delay := max(each.dead_time[0] for row in rules for each in row)) + 3 >= rows:
        raise InputError(f"a dead time of {delay:g} samples is longer than the records allow")
    return rules


def _by_path(data: Data, paths: Mapping[Any, Any]) -> dict[tuple[int, int], Mapping[str, Any]]:
    found = {}
    for ends, options in paths.items() if isinstance(paths, Mapping) else [(None, None)]:
        named = isinstance(ends, tuple) and [type(end) for end in ends] == [str, str]
        if not (named and isinstance(ends, tuple) and isinstance(options, Mapping)):
            raise InputError("paths maps (input, output) names to options, as {'gain': (0, None)}")
        if unknown := [name for name in options if name not in OPTIONS]:
            raise InputError(f"a path has no option {unknown[0]!r}; it has {', '.join(OPTIONS)}")
        (source,) = find_channels(ends[:1], data.inputs, "input")
        (output,) = find_channels(ends[1:], data.outputs, "output")
        found[output, source] = options
    return found


def _rules(
    options: Mapping[str, Any], delays: tuple[float, float], per_gain: float, tick: float
) -> Rules:
    order, underdamped, integrator, zero, gain, dead_time = map(options.get, OPTIONS)
    for name in OPTIONS[1:4]:
        if options.get(name) not in (None, True, False):
            raise InputError(f"{name} is True, False or None, not {options[name]!r}")
    low, high = _bounds(gain, "gain")
    if low == high == 0:
        return Rules((0.0, 0.0), forms=())
    # A gain and an integrator's rate have different units, so a number means one of them.
    sized = any(0 < abs(bound) < math.inf for bound in (low, high))
    wanted = order, bool(integrator) if sized else integrator, zero
    forms = tuple(
        form
        for form in FORMS
        if all(want in (None, has) for want, has in zip(wanted, form, strict=True))
        and (form.order == 2 or not underdamped)
    )
    if not forms:
        raise InputError(
            f"no path has order={order!r}, underdamped={underdamped}, integrator={integrator} and "
            f"zero={zero}: the order is 1 or 2 lags, or 0 with an integrator; an underdamped pair "
            "is 2; and a zero needs 2, or 1 and an integrator"
        )
    soonest, latest = (bound / tick for bound in _bounds(dead_time, "dead_time"))
    if latest < delays[0] or soonest > LIMITS["samples of lag"] - 2:
        most = (LIMITS["samples of lag"] - 2) * tick
        raise InputError(f"dead_time must lie between 0 and {most:g}, not at {dead_time!r}")
    soonest = max(soonest, delays[0])
    latest = latest if latest < math.inf else max(soonest, 0) + delays[1]
    ratios = Rules._field_defaults["log_ratio"]
    ratios = {None: ratios, True: (EQUAL_LAGS, ratios[1]), False: (ratios[0], EQUAL_LAGS)}
    unit = per_gain * (tick if integrator else 1)
    return Rules(
        (soonest, min(latest, LIMITS["samples of lag"] - 2)),
        forms,
        (low * unit, high * unit),
        ratios[underdamped],
        required=not low <= 0 <= high or order is not None or any((underdamped, integrator, zero)),
    )


def _bounds(given: Any, name: str) -> tuple[float, float]:
    """From None, a number, or a pair in which None is no bound."""
    try:
        low, high = given if isinstance(given, tuple | list) else (given, given)
        low, high = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(f"{name} is a number or a pair (lowest, highest), not {given!r}")
    return low, high
