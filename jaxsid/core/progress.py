"""How long jobs report on themselves."""

from collections.abc import Callable

# Called with the stage's name, the work done and the work there is in all.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The default: report nothing."""
