"""What the text in a cell is: a number, a date, a missing sample, a name or a unit."""

import re
from collections import Counter
from collections.abc import Iterable

from jaxsid.core.errors import InputError

MISSING = frozenset(
    {"", "nan", "-nan", "n/a", "na", "<na>", "nat", "null", "none"}
    | {"#div/0!", "#n/a", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
GROUP_MARKS = " '\u00a0\u202f"
# The number of digits between marks is checked later, once the decimal mark is known.
NUMBER = re.compile(
    rf"[-+−]?(?:(?:\d+(?:[.,{GROUP_MARKS}]\d{{3}})*(?:\.\d*|,\d+)?|[.,]\d+)"
    r"(?:[eEdD][-+−]?\d+)?|(?i:inf|infinity))"
)
CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d{4}-\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
)
MOMENT = re.compile(rf"{CLOCK}|{DATE}(?:(?:T|,? +){CLOCK} ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°^²³].*|-|deg ?[CF]?|sec|min|h|rpm|psi|ppm|pu|[CFK]|counts?|volts?"
    r"|[nuµμmckM]?(?:s|m|g|V|A|W|N|Nm|Pa|Hz|bar|rad|[lL]|J|Wh|[Oo]hm)"
)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_value(cell: str) -> bool:
    """Whether the cell holds a number, a date or a time of day."""
    return bool(NUMBER.fullmatch(cell) or MOMENT.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_value(cell)


def is_unit(cell: str) -> bool:
    return bool(_UNIT.fullmatch(cell))


def is_comment(text: str) -> bool:
    return text.startswith(("#", "%", "//")) and not re.match(r"#[A-Z/0]+[!?]|#N/A", text)


def split_unit(heading: str) -> tuple[str, str]:
    """`level [m]` and `level (m)` as name and unit. `y(t)` and `y(k)` have no unit."""
    if match := re.fullmatch(r"(.*\S)\s*[\[(]([^\[(]*)[\])]", heading, flags=re.DOTALL):
        return match[1], "" if match[2] in ("t", "k") else match[2].strip()
    return heading, ""


def protect(name: str) -> str:
    """The name, behind an apostrophe if it could pass for a formula, a value or a comment."""
    risky = name.lstrip().startswith(tuple("=+-@'#%/")) or not is_word(name.strip())
    return f"'{name}" if risky else name


def unprotect(heading: str) -> str:
    return heading[1:] if protect(heading[1:]) == heading else heading


def decimal_mark(cells: Iterable[str], usual: str) -> str:
    """The decimal mark that the numbers prove, or "" if they have none.

    `1.234` and `1,234` prove nothing. They pass only if their mark is one of the `usual` ones.
    """
    votes: Counter[str] = Counter()
    unsure = []
    for cell in filter(NUMBER.fullmatch, cells):
        if _THOUSANDS_OR_DECIMALS.fullmatch(cell):
            unsure.append(cell)
        elif marks := re.findall(r"[.,]", cell):
            only_groups = marks.count(marks[-1]) > 1
            votes[".,".replace(marks[-1], "") if only_groups else marks[-1]] += 1
    if votes:
        return votes.most_common(1)[0][0]
    for cell in unsure:
        if cell[-4] not in usual or cell[-4] != unsure[0][-4]:
            raise InputError(
                f"the {cell[-4]!r} in {cell!r} may mark decimals or thousands; "
                "name the decimal mark with --decimal '.' or --decimal ','"
            )
    return unsure[0][-4] if unsure else ""
