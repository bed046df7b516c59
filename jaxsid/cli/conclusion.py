"""What `jaxsid fit` ends with: the best model in words, how good it is, and what to type next."""

import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_SAMPLE_ROWS, _WIDTH = 6000, 100
_UNUSED_NAMES = 1000


def conclusion(front: Any, data: Any, repair: bool) -> str:
    from jaxsid.analysis.noise_floor import NEAR_FLOOR
    from jaxsid.analysis.words import in_words
    from jaxsid.model.rollout import horizon_name

    error, floor = front.errors[front.best_index], _floor(front, data, repair)
    text = (
        f"The best model is {in_words(front.best)}. On held-out rows its "
        f"{horizon_name(front.horizon).replace(' ', '-')} fit is {100 * (1 - error):.1f}%"
    )
    if front.errors[0] > 1.5 * error:
        text += f", where the simplest model's is {100 * (1 - front.errors[0]):.1f}%"
    text += "."
    if floor < 1:
        text += f" Noise allows about {100 * (1 - min(floor, error)):.1f}%"
        text += (
            ", so little is left to gain."
            if error <= NEAR_FLOOR * floor or error < 1e-3
            else f": the error is {error / floor:.1f} times the noise floor, and the rest is drift "
            "or what the model lacks."
        )
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def _floor(front: Any, data: Any, repair: bool) -> float:
    """On the scale of the set's errors, or NaN."""
    import numpy as np

    from jaxsid.analysis.noise_floor import noise_floor
    from jaxsid.core.errors import InputError
    from jaxsid.diagnose.faults import find_faults, repaired
    from jaxsid.model.covariance import main_member
    from jaxsid.model.prediction import record_errors
    from jaxsid.model.scaling import Scaling
    from jaxsid.records.excerpts import at_most

    try:
        sample = at_most(data, _SAMPLE_ROWS).aligned_to(front.channels)
        sample = repaired(sample, find_faults(sample)) if repair else sample
        # The floor hardly depends on the model, and each member would compile its own programs.
        errors = record_errors(main_member(front.best), sample, front.horizon, front.best.warmup)
        shares = noise_floor(sample, errors) / Scaling.of(sample).y_scale
    except InputError:
        return np.nan
    return float(np.exp(np.log(shares + 1e-300).mean()))


def next_step(front: Any, typed: Sequence[str], out: Path | None, from_files: bool) -> str:
    """`typed` is the command that made the set, after the program's name."""
    if out is None:
        purpose, words = "keep the models", [*typed, "--out", _unused("plant", ".jaxsid")]
        if not any(word.startswith("--report") for word in typed):
            purpose += " and get a report"
            words += ["--report", _unused("plant", ".html")]
    elif from_files and front.best.family != "process":
        purpose = "judge it on a log that it has not seen"
        words = ["report", str(out), "OTHER_LOG", "--out", _unused(out.stem, ".html")]
    elif front.best.inputs:
        purpose, words = "get PID settings", ["tune", str(out)]
    else:
        purpose, words = "see every model", ["show", str(out)]
    return f"Next, to {purpose}:\n  jaxsid {shlex.join(words)}"


def _unused(stem: str, suffix: str) -> str:
    """A suggestion must not replace what an earlier run saved."""
    names = (f"{stem}{f'-{count}' * (count > 1)}{suffix}" for count in range(1, _UNUSED_NAMES))
    return next((name for name in names if not Path(name).exists()), f"NEW{suffix}")
