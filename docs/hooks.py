"""What MkDocs adds to docs/: the README, the changelog, the figures and the docstrings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_OUTSIDE = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
# Links are written for the repository's layout, and the site's is flat.
_LINK = re.compile(r"\]\((?:\.\./|docs/)?(README\.md|CHANGELOG\.md)?")


def _parts() -> Iterator[tuple[str, str, list[str]]]:
    """The title, file and names of each part of the table in api.md."""
    table = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").split("\n## ")[0]
    for title, rows in re.findall(r"(?s)\| \*\*\[?([\w ]+)(.*?)(?=\| \*\*|\Z)", table):
        first_cells = " ".join(re.findall(r"(?m)^\| ([^|]*)", rows))
        file = f"reference-{title.lower().replace(' ', '-')}.md"
        yield title, file, re.findall(r"`(\w+)`", first_cells)


def _entry(name: str) -> str:
    import jaxsid

    own = "diagnose.diagnosis" if name == "diagnose" else jaxsid._HOMES.get(name)
    options = "\n    options: {show_submodules: true}" * (name == "cells")
    return f"::: jaxsid.{own}.{name}" if own else f"::: jaxsid.{name}{options}"


def on_config(config: Any) -> None:
    (pages,) = (section["Reference"] for section in config.nav if "Reference" in section)
    pages[1:1] = [file for _, file, _ in _parts()]


def on_files(files: Files, config: Any) -> None:
    for name, source in _OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    for path in (ROOT / "figures").iterdir():
        files.append(File.generated(config, f"figures/{path.name}", abs_src_path=str(path)))
    for title, name, listed in _parts():
        text = "\n\n".join([f"# Docstrings: {title.lower()}", *map(_entry, listed)])
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    inside = {source: name for name, source in _OUTSIDE.items()}
    return _LINK.sub(lambda found: "](" + inside.get(found[1], ""), markdown)
