"""Reading the records before the search: bad samples, feedback, delays, warm-up and folds."""

import warnings

import numpy as np

from jaxsid.analysis.transfer import poles
from jaxsid.core.errors import DataWarning, InputError
from jaxsid.diagnose.faults import describe_faults, find_faults, repaired
from jaxsid.diagnose.feedback import excitation
from jaxsid.diagnose.rails import find_rails
from jaxsid.fit.arx import least_squares_arx
from jaxsid.fit.checks import regressors_for, uninformative_inputs
from jaxsid.model.scaling import Scaling, channel_values
from jaxsid.records.data import Data, interpolated
from jaxsid.records.lags import Lags
from jaxsid.search.effort import EFFORTS
from jaxsid.search.folds import Fold, at_most, follows_one_trajectory, make_folds
from jaxsid.search.setting import Setting
from jaxsid.search.structure import find_delays

_FEWEST_SAMPLES, _SHORTEST_RECORD, _SAMPLE_ROWS = 30, 6, 8000
_LONGEST_LAGS, _SETTLING = 10, 20
# An effect may begin too gently to be seen, so some candidates look this much earlier.
_DELAY_MARGIN = 3
_UNSTABLE_POLE = 1.02


def examine(
    setting: Setting,
    lags: Lags | None,
    direct: bool | None,
    warmup: int | None,
    validation: Data | None,
) -> None:
    """Fill in the setting from the records."""
    data = _cleaned(setting)
    sample = interpolated(at_most(data, _SAMPLE_ROWS))
    sample = sample.with_records([r for r in sample.records if np.isfinite(r.u.sum() + r.y.sum())])
    rows = max(len(record.y) for record in data.records)
    most_history = min(warmup or rows, rows // 2, len(data) // 5)
    if lags is None:
        earliest = _earliest_lags(setting, sample, direct)
        _set_delays(setting, sample, earliest, most_history)
        affordable = len(data) // (15 * (len(data.inputs) + len(data.outputs)))
        setting.longest, reach = int(np.clip(affordable, 2, _LONGEST_LAGS)), 1
    else:
        table = regressors_for(data, lags, warmup)
        if direct is False:
            table = table.keep(np.concatenate([table.y.lag, table.u.lag]) > 0)
            if not table.size:
                raise InputError("the lags hold only u(t), which direct=False bars")
        setting.lags = table
        _earliest_lags(setting, sample, bool((table.u.lag == 0).any()))
        channels = np.unique(table.u.channel).tolist()
        setting.delays = {i: int(table.u.lag[table.u.channel == i].min()) for i in channels}
        setting.early, setting.longest, reach = setting.delays, table.reach + 1, table.reach
    delay = max(setting.delays.values(), default=0)
    usual = max(min(delay + _SETTLING, most_history, len(data) // 10), delay + 1, reach)
    # A generous allowance of history must not eat the rows that validation needs.
    setting.warmup = usual if warmup is None else min(warmup, max(usual, rows // 10))
    if not setting.identifiable:
        # Only the one-step error of a small model has a chance of describing the plant here.
        setting.horizon, setting.longest = 1, 2
        setting.families = ["arx"] if "arx" in setting.families else setting.families
    elif setting.looped:
        _allow_for_instability(setting, sample)
    if validation is None:
        if setting.looped and follows_one_trajectory(data):
            _allow_for_one_trajectory(setting)
        setting.folds = make_folds(data, setting.effort.folds, setting.warmup)
    else:
        validation = validation.aligned_to(data.channels)
        validation = repaired(validation, find_faults(validation))
        setting.folds = [Fold(data, validation)]
    _set_rails(setting, validation)


def _set_rails(setting: Setting, validation: Data | None) -> None:
    setting.rails = find_rails(setting.data, setting.delays, validation)
    if setting.rails is not None:
        for name, own in zip(setting.data.outputs, setting.rails.T, strict=True):
            if found := " and ".join(f"{rail:g}" for rail in own[np.isfinite(own)]):
                setting.notes.append(f"{name!r} stops at {found}, and so do the nonlinear models.")


def _cleaned(setting: Setting) -> Data:
    present = min(map(len, channel_values(setting.data)))
    longest = max(len(record.y) for record in setting.data.records)
    if present < _FEWEST_SAMPLES or longest < _SHORTEST_RECORD:
        raise InputError(
            f"too few rows: a search needs {_FEWEST_SAMPLES} samples of each channel and a record "
            f"of {_SHORTEST_RECORD}, but there are {present} and {longest}"
        )
    if faults := find_faults(setting.data):
        setting.data = repaired(setting.data, faults)
        setting.notes += describe_faults(faults, len(setting.data.records))
        setting.spread = Scaling.of(setting.data).y_scale
    return setting.data


def _set_delays(setting: Setting, sample: Data, earliest: dict[int, int], longest: int) -> None:
    setting.delays = find_delays(sample, earliest, longest) if earliest else {}
    setting.early = {i: max(lag - _DELAY_MARGIN, min(lag, 1)) for i, lag in setting.delays.items()}
    if idle := [repr(sample.inputs[index]) for index in earliest if index not in setting.delays]:
        setting.notes.append(f"No effect of {', '.join(idle)} was found, so no model uses it.")


def _earliest_lags(setting: Setting, sample: Data, direct: bool | None) -> dict[int, int]:
    """For each input that varies on its own, 0 or 1. What the inputs show goes in the setting."""
    useless, earliest = uninformative_inputs(setting.data), {}
    for problem in useless.values() if setting.lags is None else ():
        warnings.warn(f"{problem}; it is not used", DataWarning, stacklevel=4)
    for index, name in enumerate(sample.inputs):
        if index in useless:
            continue
        found = excitation(sample, index)
        earliest[index] = int(not (found.open_loop if direct is None else direct))
        setting.looped |= not found.open_loop
        if found.determined and not direct:
            setting.identifiable = False
            setting.notes.append(
                f"These data excite the plant too little to identify it: {name!r} is a function of "
                "the output, as under feedback at a constant setpoint. Do not rely on these "
                "models; log again with the setpoint moving. If there was no feedback, the plant "
                "has a direct term: allow it with direct=True (--direct)."
            )
        elif found.poor:
            setting.notes.append(
                f"These data excite the plant too little to identify it well: {name!r} is a single "
                "step, ramp or sine. The models may be wrong for any other input."
            )
        elif direct is None and not found.open_loop:
            setting.notes.append(
                f"Feedback to {name!r} cannot be ruled out, so no model has a direct term from "
                "it; direct=True (--direct) allows one."
            )
    return earliest


def _allow_for_one_trajectory(setting: Setting) -> None:
    """Held-out rows then resemble the rest, and a longer search only learns them by heart."""
    note = "The log repeats one closed-loop trajectory, so try the models on another."
    if setting.effort.work > EFFORTS["normal"].work:
        setting.effort = EFFORTS["normal"]
        note += " The effort was kept at normal; give validation records to search for longer."
    setting.notes.append(note)


def _allow_for_instability(setting: Setting, sample: Data) -> None:
    """No model of an unstable plant can run free for long, so judge them over a short horizon."""
    tables = [setting.table(order, order) for order in (2, 4)]
    if not len(tables[0].y.lag) or len(sample) < 10 * tables[-1].size:
        return
    radius = min(float(abs(poles(least_squares_arx(sample, table))[0])) for table in tables)
    if radius > _UNSTABLE_POLE:
        setting.unstable = True
        if setting.horizon == "free":
            setting.horizon = max(round(1 / np.log(radius)), 1)
            setting.notes.append(
                f"The plant seems unstable, with a pole of size {radius:.3g}, so its free run "
                f"diverges. The models are judged {setting.horizon} steps ahead instead."
            )
