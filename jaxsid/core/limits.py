"""Every size limit, in one place. Input past one is refused before anything is allocated."""

import math

from jaxsid.core.errors import InputError

LIMITS = {
    "channels": 256,
    "samples of lag": 10_000,
    "horizons at once": 1_024,
    "regressors": 4_096,
    "paths": 400,
    "coefficients for one output": 256,
    "candidate terms": 200_000,
    "degrees of a polynomial": 20,
    "ARX structures": 200_000,
    "candidate centres": 16_384,
    "individuals": 65_536,
    "entries of Gram matrices": 2**28,
    "units or states": 2_048,
    "physical states": 64,
    "physical parameters": 1_024,
    "layers": 1_024,
    "weights": 2**24,
    "parameters for Levenberg-Marquardt": 5_000,
    "adapted parameters": 1_000,
    "bytes for one result": 2**31,
    "operations for one result": 10**11,
    "samples made up by resampling": 2**25,
    "columns in a file": 2**15,
    "bytes unpacked": 128 * 2**20,
    "bytes of model file": 256 * 2**20,
    "bytes of JSON in a model file": 32 * 2**20,
}


def check(what: str, size: int, advice: str = "") -> None:
    """Refuse a job that needs more of `what` than its limit."""
    if size > LIMITS[what]:
        hint = f"; {advice}" if advice else ""
        raise InputError(f"{size:,} {what} is past the limit of {LIMITS[what]:,}{hint}")


def check_size(job: str, *shape: int, itemsize: int = 8, operations: int = 0) -> None:
    """Refuse a `job` whose arrays of this `shape` would fill the memory, or that would take hours.

    `operations` is a rough count of its arithmetic, at about a nanosecond each.
    """
    # Python's integers, since a product of NumPy's can wrap around.
    size = itemsize * math.prod(map(int, shape))
    for unit, needed in (("bytes", size), ("operations", operations)):
        if needed > (limit := LIMITS[f"{unit} for one result"]):
            amount = f"{needed:,}" if needed < 10**18 else f"about 1e{math.log10(needed):.0f}"
            raise InputError(f"{job} needs {amount} {unit}, which is past the limit of {limit:,}")
