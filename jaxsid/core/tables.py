"""A table of results that prints in a terminal and displays in a notebook."""

import abc
import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text and numbers under headings. `table["heading"]` is a column."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    notes: Sequence[str] = ()

    def __getitem__(self, heading: str) -> list[Any]:
        column = list(self.headings).index(heading)
        return [row[column] for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def _textual(self) -> list[bool]:
        return [isinstance(cell, str) for cell in (self.rows or [self.headings])[0]]

    def __repr__(self) -> str:
        cells = [list(self.headings), *([_text(cell) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width)
                for cell, width, left in zip(row, widths, self._textual, strict=True)
            ).rstrip()
            for row in cells
        ]
        return "\n".join(filter(None, [self.caption, *lines, *self.notes]))

    def _repr_html_(self) -> str:
        def row(cells: Sequence[Any], tag: str) -> str:
            # A notebook sets every cell to the right, sentences included.
            inner = "".join(
                f'<{tag} style="text-align: {"left" if left else "right"}">'
                f"{html.escape(_text(cell))}</{tag}>"
                for cell, left in zip(cells, self._textual, strict=True)
            )
            return f"<tr>{inner}</tr>"

        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>'
            f"<caption style='text-align: left'>{html.escape(self.caption)}</caption>"
            f"<thead>{row(self.headings, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in self.rows)}</tbody></table>"
            f"{''.join(f'<p>{html.escape(note)}</p>' for note in self.notes)}</div>"
        )


class Tabular(abc.ABC):
    """A result that prints, and displays in a notebook, as its table."""

    @abc.abstractmethod
    def table(self) -> Table: ...

    def _shown(self) -> Table:
        return self.table()

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


def _text(cell: Any) -> str:
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def printable(text: str) -> str:
    """`text` with the characters that a terminal or a parser would act on spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
