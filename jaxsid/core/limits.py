"""Every size limit, in one place. Input past one is refused before anything is allocated."""

from jaxsid.core.errors import InputError

LIMITS = {
    "channels": 256,
    "samples of lag": 10_000,
    "horizons at once": 1_024,
    "regressors": 4_096,
    "candidate terms": 200_000,
    "degrees of a polynomial": 20,
    "ARX structures": 200_000,
    "candidate centres": 16_384,
    "individuals": 65_536,
    "entries of Gram matrices": 2**28,
    "units or states": 2_048,
    "parameters for Levenberg-Marquardt": 5_000,
    "bytes of model file": 256 * 2**20,
    "bytes of JSON in a model file": 32 * 2**20,
}


def check(what: str, size: int, advice: str = "") -> None:
    """Refuse a job that needs more of `what` than its limit."""
    if size > LIMITS[what]:
        hint = f"; {advice}" if advice else ""
        raise InputError(f"{size:,} {what} is past the limit of {LIMITS[what]:,}{hint}")
