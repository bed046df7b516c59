"""`identify`: from records to a Pareto set across families, with nothing to tune."""

import contextlib
import math
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

from jaxsid.core.errors import InputError, check_count
from jaxsid.core.families import FAMILIES
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.precision import host_generator
from jaxsid.core.progress import Progress, silent
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.records.data import Data, check_data
from jaxsid.records.lags import Lags
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.effort import EFFORTS
from jaxsid.search.entries import EXACT, Entry
from jaxsid.search.examination import examine
from jaxsid.search.finishing import finish
from jaxsid.search.race import race
from jaxsid.search.screening import Factory, screen
from jaxsid.search.setting import Setting


def identify(
    data: Data,
    *,
    effort: Literal["quick", "normal", "thorough"] = "normal",
    families: Sequence[str] | None = None,
    lags: Lags | None = None,
    max_parameters: int | None = None,
    cells: Sequence[Factory] = (),
    validation: Data | None = None,
    horizon: Horizon = "free",
    warmup: int | None = None,
    direct: bool | None = None,
    key: Any = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> ParetoSet:
    """Search delays, orders and families, and return the models that trade size against error.

    - `families`, `lags` and `max_parameters` restrict the search. `lags` are the most that a
      model may see, and `warmup` the most history that it may need.
    - `cells` adds your own: functions `(data, seed) -> Model` that give an untrained start.
    - Models are judged at `horizon`, on blocks held out from `data` or else on `validation`.
    - `direct` admits or bars u(t). By default it is admitted where feedback is ruled out.
    - With a `checkpoint` file, the same call goes on from where it was stopped.

    Ctrl-C returns the best found so far. The set's `notes` say what deserves a look.
    """
    check_data(data)
    if validation is not None:
        check_data(validation)
    if effort not in EFFORTS:
        raise InputError(f"the effort is one of {', '.join(EFFORTS)}, not {effort!r}")
    families = (
        FAMILIES if families is None else [families] if isinstance(families, str) else families
    )
    if unknown := [family for family in families if family not in FAMILIES]:
        raise InputError(f"there is no family {unknown[0]!r}; there are {', '.join(FAMILIES)}")
    if not families and not cells:
        raise InputError("there is nothing to search: name a family, or give a cell")
    for name, value in (("warmup", warmup), ("max_parameters", max_parameters)):
        if value is not None:
            check_count(value, name)
    seed = int(host_generator(key).integers(2**30))
    horizon, most = check_horizon(horizon), max_parameters or math.inf
    options = EFFORTS[effort], list(families), lags, most, len(cells), horizon, warmup, direct, seed
    store = Checkpoint(checkpoint, [data, validation or data], options)
    setting = Setting(data, EFFORTS[effort], families, horizon, None, most, seed)
    pool: list[Entry] = []
    with one_blas_thread():
        progress("examining the data", 0, 1)
        examine(setting, lags, direct, warmup, validation)
        try:
            for done, total in screen(setting, cells, pool):
                progress("screening", done, total)
            if all(entry.kind == "constant" and entry.error > 2 * EXACT for entry in pool):
                raise InputError(
                    "none of these families can be fitted: raise max_parameters, or give every "
                    "output the same lags, as rbf, rmlp and state-space need"
                )
            with contextlib.closing(race(setting, pool, store)) as rounds:
                for spent in rounds:
                    progress("training", spent, max(int(setting.effort.work), spent))
            progress("refitting", 0, 1)
            return finish(setting, pool, refit=True)
        except KeyboardInterrupt:
            if len(pool) < 2:
                raise
            setting.notes.append("The search was interrupted; these are the best found until then.")
            return finish(setting, pool, refit=False)
