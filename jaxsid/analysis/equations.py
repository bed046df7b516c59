"""ARX and polynomial models as equations, in the user's units and names."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import array_module
from jaxsid.core.tables import Table
from jaxsid.model.ensemble import as_model
from jaxsid.model.quantities import owner
from jaxsid.model.single import Model

# The regressor indices of a term's factors; () is the constant.
Term = tuple[int, ...]


def equation(model: Any, digits: int = 6) -> str:
    """One line per output, such as `y(t) = 0.8*y(t-1) + u(t)^3`.

    Linear terms are always in the samples themselves. Products of centred samples are left as
    `(u(t) - 300.5)^2`, since expanding them would need many more digits. `e` is the one-step
    error. Numbers have `digits` significant digits, and more where an offset makes them count.
    """
    check_count(digits, "digits")
    single = algebraic_model(model)
    names, factors = single.regressors.names(single.channels), _factors(single, digits)
    offsets, scales = _per_regressor(single)
    noise = single.cell.noise if isinstance(single.cell, Polynomial) else [()] * len(single.outputs)
    lines = []
    for output, (name, terms) in enumerate(zip(single.outputs, user_terms(single), strict=True)):
        level, spread = single.scaling.y_offset[output], _output_spread(single, output)
        constant, parts = level + terms.pop((), 0.0), []
        for term, weight in terms.items():
            needed = _digits(weight * scales[list(term)].prod(), spread, digits)
            if len(term) == 1:
                # The constant makes up for the weight's rounding, which an offset would magnify.
                constant -= float(f"{weight:.{needed}g}") * offsets[term[0]]
            parts.append((weight, needed, _product(term, names if len(term) == 1 else factors)))
        if abs(constant) > 10.0**-digits * spread or (constant and not level):
            parts.append((constant, _digits(constant, spread, digits), ""))
        error = (
            "e" if len(single.outputs) == 1 and "e" not in (*single.inputs, name) else f"e_{name}"
        )
        parts += [(w, digits, f"{error}(t-{lag})") for lag, w in enumerate(noise[output], 1)]
        text, rails = _sum(parts), () if single.rails is None else single.rails[:, output]
        for bound, rail in zip(("max", "min"), rails, strict=False):
            if np.isfinite(rail):
                text = f"{bound}({text}, {rail:.{_digits(rail, spread, digits)}g})"
        lines.append(f"{name}(t) = {text}")
    return "\n".join(lines)


def error_reduction(model: Any) -> Table:
    """A polynomial model's terms, with the part of the output's squared norm that each explains
    beyond those above it. For centred terms, that is a part of the variance.
    """
    single = algebraic_model(model)
    ratios = single.info.details.get("error_reduction_ratios")
    terms = user_terms(single)
    if ratios is None or list(map(len, ratios)) != list(map(len, terms)):
        raise InputError("only a model straight from fit_polynomial has error reduction ratios")
    factors = _factors(single, 6)
    rows = [
        (name, _product(term, factors) or "1", weight, ratio, total)
        for name, own, shares in zip(single.outputs, terms, ratios, strict=True)
        for (term, weight), ratio, total in zip(
            own.items(), shares, np.cumsum(shares).tolist(), strict=True
        )
    ]
    levels = zip(single.outputs, single.scaling.y_offset, single.scaling.y_scale, strict=True)
    notes = [f"The terms add up to {_centred(f'{n}(t)', o, s, 6)}." for n, o, s in levels if o]
    return Table(("output", "term", "coefficient", "ratio", "cumulative"), rows, notes=notes)


def coefficients(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    """The weights in `equation`, each named by its term. The constant is that of centred terms."""
    names, factors = like.regressors.names(like.channels), _factors(like, 6)
    for output, terms in enumerate(user_terms(model)):
        for term, weight in terms.items():
            name = _product(term, names if len(term) == 1 else factors) or "constant"
            yield name + owner(model, output), weight


def user_terms(model: Model) -> list[dict[Term, float]]:
    """For each output less its offset, the weight of each product of regressors less theirs."""
    cell, outputs = model.cell, len(model.outputs)
    allowed, (_, spreads) = model.regressors.allowed(outputs), _per_regressor(model)
    found = []
    for output in range(outputs):
        if isinstance(cell, Linear):
            scaled = [((i,), weight) for i, weight in enumerate(cell.weights[output])]
            scaled = [*scaled, ((), cell.bias[output])]
        else:
            assert isinstance(cell, Polynomial)
            rows = zip(
                cell.terms[output].tolist(),
                cell.coefficients[output],
                cell.active[output],
                strict=True,
            )
            scaled = [(tuple(i for i in term if i >= 0), w) for term, w, active in rows if active]
        terms: dict[Term, float] = {}
        for term, weight in scaled:
            if allowed[output, list(term)].all():
                unit = model.scaling.y_scale[output] / spreads[list(term)].prod()
                terms[term] = terms.get(term, 0.0) + float(weight) * float(unit)
        found.append(terms)
    return found


def algebraic_model(model: Any) -> Model:
    """The model, if it is of a family that has an equation."""
    model = as_model(model)
    if not (isinstance(model, Model) and isinstance(model.cell, Linear | Polynomial)):
        raise InputError(f"an ARX or polynomial model is needed, not one of family {model.family}")
    if array_module(model) is not np or np.ndim(model.scaling.y_scale) > 1:
        raise InputError("this takes one model, outside jit and vmap: loop over a stack's models")
    return model


def _per_regressor(model: Model) -> tuple[np.ndarray, np.ndarray]:
    scaling, spread = model.scaling, model.regressors.per_regressor
    return spread(scaling.u_offset, scaling.y_offset), spread(scaling.u_scale, scaling.y_scale)


def _output_spread(model: Model, output: int) -> float:
    """How much an output varies. Its scale says so only if it was centred."""
    ranges = model.info.ranges[len(model.inputs) :]
    return min(model.scaling.y_scale[output], (np.ptp(ranges[output]) if ranges else 0) or np.inf)


def _factors(model: Model, digits: int) -> list[str]:
    """How each regressor is written in a product."""
    parts = zip(model.regressors.names(model.channels), *_per_regressor(model), strict=True)
    return [_centred(name, offset, spread, digits) for name, offset, spread in parts]


def _centred(name: str, offset: float, spread: float, digits: int) -> str:
    shift = (-offset, _digits(offset, spread, digits), "")
    return f"({_sum([(1, 1, name), shift])})" if offset else name


def _digits(value: float, spread: float, digits: int) -> int:
    """The digits that give `value` as finely as `digits` give `spread`."""
    return min(digits + math.floor(math.log10(max(abs(value / spread), 1))), 17)


def _product(term: Term, factors: list[str]) -> str:
    powers = Counter(term).items()
    return "*".join(f"{factors[i]}^{power}" if power > 1 else factors[i] for i, power in powers)


def _sum(parts: Iterable[tuple[float, int, str]]) -> str:
    """Parts are (weight, digits, what it multiplies)."""
    text = ""
    for weight, digits, name in parts:
        size = f"{abs(weight):.{digits}g}"
        body = name if name and size == "1" else "*".join(filter(None, [size, name]))
        sign = "-" if weight < 0 else "+"
        text += f" {sign} {body}" if text else sign.strip("+") + body
    return text or "0"
