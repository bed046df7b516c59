"""The sample time that the rows above the samples state."""

import re
from collections.abc import Sequence

from jaxsid.readers import tokens

_HERTZ = {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9} | {
    f"{prefix}{samples}/s": factor
    for prefix, factor in {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}.items()
    for samples in ("s", "sa", "samples")
}
_STEP = (
    r"(?:sampl(?:e|ing)|log(?:ging)?|scan|record(?:ing)?) ?(?:time|period|interval|step)"
    r"|time ?(?:step|increment|interval)|delta ?[xt]|(?:x ?|wf )?increment|dt|ts"
)
_RATE = r"(?:sampl(?:e|ing)|scan|acquisition|data) ?(?:rate|freq(?:uency)?)|fs"
_STATEMENT = re.compile(
    rf"(?:^|[#%;,\t] *)(?:(?P<step>{_STEP})|(?P<rate>{_RATE})|interval|rate)"
    r" ?(?:[\[(](?P<bracket>[^\])]{1,12})[\])])?[ :=\t]+"
    r"(?P<number>\d*[.,]?\d+(?:e[-+]?\d+)?)[ \t]*(?P<unit>[a-zµμ/]*)(?=$|[\t;]|,\D| [\d(])"
)


def stated_step(rows: Sequence[Sequence[str]]) -> float | None:
    """The step in a row such as `Sample Interval,0.002` or `# rate: 1 kHz`."""
    for row in rows:
        text = "\t".join(cell for cell in row[:16] if cell)[:500].lower().replace("_", " ")
        # A comment is not split at the separator, but one with spaces between its cells is.
        for found in _STATEMENT.finditer(re.sub(r"(?<=[a-z#%])\t(?=[a-z])", " ", text)):
            if re.fullmatch(r"[1-9]\d{0,2},\d{3}", found["number"]):
                continue
            number = float(found["number"].replace(",", "."))
            unit = found["unit"] or found["bracket"]
            if not 1e-15 < number < 1e15:
                continue
            if unit in _HERTZ or (found["rate"] and not unit):
                return 1 / (number * _HERTZ.get(unit or "hz", 1))
            if unit in tokens.SECONDS_IN or (found["step"] and not unit):
                return number * tokens.SECONDS_IN.get(unit or "s", 1)
    return None


def settings_among_units(names: Sequence[str], units: Sequence[str]) -> list[int]:
    """Where an oscilloscope puts the start and the step: last, as if they were channels' units."""
    valued = [i for i, cell in enumerate(units) if tokens.is_value(cell)]
    if not valued or valued[-1] >= len(names) or not any(map(tokens.is_word, units[: valued[0]])):
        return []
    settings = (re.fullmatch(rf"start|t0|x0|{_STEP}", names[i].lower()) for i in valued)
    return valued if all(settings) and not any(units[valued[-1] + 1 :]) else []
