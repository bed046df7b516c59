"""Imports point only to earlier layers, and importing changes nothing."""

import ast
import subprocess
import sys
from pathlib import Path

import jaxsid

PACKAGE = Path(jaxsid.__file__).parent
LAYERS = [
    {"__init__", "core"},
    {"evolve"},
    {"records", "systems"},
    {"cells"},
    {"model"},
    {"solvers"},
    {"diagnose"},
    {"fit"},
    {"analysis"},
    {"search"},
    {"readers", "export", "plot", "report"},
    {"cli", "__main__"},
]
LAYER_OF = {name: index for index, layer in enumerate(LAYERS) for name in layer}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_only_to_earlier_layers():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = LAYER_OF[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for name in imported_names(path):
            root, part, *_ = [*name.split("."), None]
            # The package's public names lead anywhere, so only the last layer may use them.
            upward = root == "jaxsid" and LAYER_OF.get(part, len(LAYERS) - 1) > own
            if upward or root in ("experiments", "tests"):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert not wrong


def test_the_search_imports_no_cell():
    names = [name for path in (PACKAGE / "search").glob("*.py") for name in imported_names(path)]
    assert names and not [name for name in names if name.startswith("jaxsid.cells")]


def test_every_public_name_exists():
    assert all(getattr(jaxsid, name) is not None for name in dir(jaxsid))


def test_importing_every_name_needs_no_extra():
    extras = "casadi", "control", "sklearn", "pyarrow"
    script = f"import sys; sys.modules.update(dict.fromkeys({extras})); from jaxsid import *"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_importing_loads_no_matplotlib_and_leaves_jax_as_it_was():
    script = """
import sys
import jaxsid
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
jaxsid.train, jaxsid.fit_arx, jaxsid.fit_pareto_rbf, jaxsid.predict, jaxsid.load, jaxsid.evolve
assert "matplotlib" not in sys.modules
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
