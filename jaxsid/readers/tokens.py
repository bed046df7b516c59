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
# What a historian writes in place of a value, or beside it as its quality.
_STATUS = re.compile(
    r"(?i)(?:\[-?\d+\] ?)?(?:(?:bad|uncertain|questionable|doubtful|suspect|invalid)(?:[\W_].*)?"
    r"|no[ _]?(?:good data.*|data|sample|result|value)|(?:i/o )?time ?out|(?:intf )?shut ?down"
    r"|intf shut|pt created|scan off|configure|(?:comm?s? |calc |sensor )?fail(?:ed|ure)?"
    r"|(?:arc )?off-?line|(?:over|under|out of) ?(?:range|flow)|out of serv(?:ice)?|unit down"
    r"|not connect(?:ed)?|tag not found|unavailable|unknown|missing|stale|-{2,}|\?+|\*{2,})"
)
STATES = {
    word: level
    for level, spellings in enumerate(
        [
            "off closed close shut false no stopped stop inactive disabled",
            "on open opened true yes running run started start active enabled",
        ]
    )
    for word in spellings.split()
}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?i:[a-z]{0,6})\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? +)?"
HALF_DAY = r"[AaPp]\.? ?[Mm]\.?"
ZONE = r"(?:Z|UTC|GMT)?[-+]\d\d?(?::?\d\d)?(?:\[\S+\]| [A-Z]{2,5})?|Z|[A-Z]{2,5}|[A-Z][a-z]+/\S+"
CLOCK = rf"\d+:\d\d(?::\d\d)?(?:[.,:]\d+)?(?:\s?{HALF_DAY})?"
DATE = (
    rf"{_WEEKDAY}(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d{{4}}-\d\d"
    rf"|(?:\d\d?[-/. ]{{0,2}})?{_MONTH}[-/, ]{{0,2}}\d{{2,4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?"
    rf"|{_MONTH}[-/ ]+\d\d?(?:,? +\d{{4}}|[-/]\d{{4}})?|\d{{4}}-?Q[1-4])"
)
# A time of day with no colons, which only a date before it makes plain.
COMPACT_CLOCK = r"(\d\d)[-.]?(\d\d)(?:[-.]?(\d\d))?"
MOMENT = re.compile(
    rf"(?:{DATE}|\d{{8}})(?:[T_:-]|,? +(?:at )?)(?:{CLOCK}|{COMPACT_CLOCK}(?:\.\d+)?)"
    rf"(?: ?(?:{ZONE}))?(?: \d{{4}})?"
    rf"|{DATE}(?:/{DATE})?|-?{CLOCK}(?: ?(?:{ZONE}))?(?:,? {DATE})?|-?\d+ days?(?:,? \+?{CLOCK})?"
)
SECONDS_IN = {
    unit: seconds
    for units, seconds in {
        "ns": 1e-9,
        "us µs μs micros microseconds": 1e-6,
        "ms msec millis milliseconds": 1e-3,
        "s sec secs second seconds": 1.0,
        "min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86400.0,
    }.items()
    for unit in units.split()
}
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°^²³].*|-|deg ?[CF]?|sec|min|h|rpm|psi|ppm|pu|[CFK]|counts?"
    r"|(?i:volts?|seconds?|amperes?|amps?|watts?|sequence)"
    r"|[nuµμmckM]?(?:s|m|g|V|A|W|N|Nm|Pa|Hz|bar|rad|[lL]|J|Wh|[Oo]hm)"
)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_value(cell: str) -> bool:
    """Whether the cell holds a number, a date or a time of day."""
    return bool(NUMBER.fullmatch(cell) or MOMENT.fullmatch(cell))


def is_status(cell: str) -> bool:
    return bool(_STATUS.fullmatch(cell))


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


def words(name: str) -> frozenset[str]:
    """The words and numbers in a name: `valve2Time` has valve, 2 and time."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"\[.*?\]", "", name))
    return frozenset(re.findall(r"\d+|[^\W\d_]+", spaced.lower()))


def protect(name: str) -> str:
    """The name, behind an apostrophe if it could pass for a formula, a value or a comment."""
    risky = name.lstrip().startswith(tuple("=+-@'#%/")) or not is_word(name.strip())
    return f"'{name}" if risky else name


def unprotect(heading: str) -> str:
    return heading[1:] if protect(heading[1:]) == heading else heading


def mixes_sizes(cells: Iterable[str]) -> bool:
    """Whether 1.234 stands among whole numbers such as 987, and may well be the next thousand."""
    found = [cell.lstrip("+-") for cell in cells]
    whole = any(len(cell) > 2 and cell.isdecimal() for cell in found)
    return whole and any(map(_THOUSANDS_OR_DECIMALS.fullmatch, found))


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
