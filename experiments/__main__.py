"""Regenerate everything in `figures/`. One process runs all scripts, so they share studies."""

import importlib
import pkgutil
from types import ModuleType

from experiments import chong, kondo


def scripts() -> list[ModuleType]:
    modules = [
        importlib.import_module(found.name)
        for paper in (kondo, chong)
        for found in pkgutil.iter_modules(paper.__path__, f"{paper.__name__}.")
    ]
    return [module for module in modules if hasattr(module, "main")]


if __name__ == "__main__":
    for script in scripts():
        script.main()
