"""The manual's examples run as written: a page at a time, in order, from an empty folder."""

import re
import shlex
import shutil
import sys
import types
from itertools import pairwise
from pathlib import Path

import pytest

from jaxsid import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r".+\.(csv|tsv|txt|dat|mat|npz|xlsx|parquet|jaxsid)")


def commands(block):
    """The arguments of each `jaxsid` line that reads only files that the page has made."""
    for line in block.replace("\\\n", " ").splitlines():
        if not line.startswith("jaxsid "):
            continue
        words = shlex.split(line, comments=True)
        read = [
            word
            for before, word in pairwise(words)
            if FILE_NAME.fullmatch(word) and before not in ("--out", "--checkpoint")
        ]
        if all(Path(name).exists() for name in read) and not {"|", ">", "<"} & set(words):
            yield words[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines make a traceback point at the page's own line.
            placed = "\n" * text.count("\n", 0, block.start(2)) + code
            exec(compile(placed, str(page), "exec"), vars(module))
            continue
        for arguments in commands(code):
            with pytest.raises(SystemExit) as stop:
                cli.run(arguments)
            assert stop.value.code == 0, shlex.join(arguments)
