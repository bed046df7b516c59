"""The reference page keeps up with the code."""

from pathlib import Path

import jaxsid
from jaxsid.core.limits import LIMITS

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


def test_every_public_name_is_listed():
    assert [name for name in dir(jaxsid) if f"`{name}`" not in PAGE] == []


def test_every_limit_is_stated():
    rows = [f"| {what} | {size:,} |".lower() for what, size in LIMITS.items()]
    assert [row for row in rows if row not in PAGE.lower()] == []
