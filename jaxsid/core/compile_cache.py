"""Keeps compiled programs between runs, since compiling is most of the time on small records."""

import contextlib
import os
import sys
import warnings
from pathlib import Path

_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_min_entry_size_bytes": -1,
}
folder_in_use: Path | None = None


def enable_compile_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep programs in `folder`, so that later runs of Python skip tracing and compiling.

    The default is `$JAX_COMPILATION_CACHE_DIR`, or else `jaxsid` in the user's cache folder. Call
    it before any fit. The folder holds machine code, so only you should be able to write to it.
    """
    global folder_in_use
    # Without its cache, a run is only slower.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(OSError, RuntimeError):
        place = os.environ.get("JAX_COMPILATION_CACHE_DIR") if folder is None else folder
        if place is None:
            place = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxsid"
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder_in_use = Path(place) if place else None
        unset = {name: own for name, own in _SETTINGS.items() if name.upper() not in os.environ}
        for name, value in (unset | {"jax_compilation_cache_dir": str(place)}).items():
            # The command line must not load JAX yet, and JAX reads these variables when it loads.
            if "jax" in sys.modules:
                sys.modules["jax"].config.update(name, value)
            else:
                os.environ[name.upper()] = str(value)
