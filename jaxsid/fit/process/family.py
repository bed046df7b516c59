"""Process models for the search. Their structure is chosen once, and refitted on each fold."""

from jaxsid.core.errors import InputError
from jaxsid.fit.family import Family
from jaxsid.fit.process import process_model
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most

_ROWS, _LONGEST_DELAY = 12_000, 1000


def _direct(scope: Scope) -> list[bool]:
    return [scope.delays.get(index) == 0 for index in range(len(scope.data.inputs))]


def _pilot(scope: Scope) -> Model | None:
    if scope.given is not None:
        return None
    data = at_most(scope.data, _ROWS)
    rows = max(len(record.y) for record in data.records)
    # A model reaches two samples past its dead time, and needs one more to settle.
    longest = int(max(min(rows // 6, _LONGEST_DELAY, scope.most_history - 3), 0))
    try:
        return process_model(data, direct=_direct(scope), longest_delay=longest)
    except InputError:
        return None


def _start(_: None, data: Data, scope: Scope) -> Model:
    return process_model(data, like=scope.once(_pilot), direct=_direct(scope))


FAMILIES = (
    Family(
        "process",
        lambda scope: [None] if scope.once(_pilot) else [],
        _start,
        fitted=True,
        linear=True,
        warmup=lambda scope: pilot.warmup if (pilot := scope.once(_pilot)) else 0,
    ),
)
