"""A rule for each JAX primitive that holds no jaxpr of its own.

A rule takes the operands and the primitive's parameters, and returns the result's entries in
order; the caller gives them their shape.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsid.export import indexing
from jaxsid.export.tensors import (
    Shape,
    Tensor,
    accumulate,
    casadi,
    choose,
    elementwise,
    fold,
    grouped,
    matmul,
    other_axes,
    rearrange,
    total,
)

Rule = Callable[..., Any]


def _truncate(x: Any) -> Any:
    return casadi.sign(x) * casadi.floor(casadi.fabs(x))


def _is_nan(x: Any) -> Any:
    # CasADi would simplify `x != x` to false.
    return casadi.logic_not(x <= math.inf)


def _power(x: Any, exponent: int) -> Any:
    """Repeated products, all of whose derivatives are finite at zero."""
    product = functools.reduce(operator.mul, [x] * abs(exponent), casadi.DM.ones(x.shape))
    return product if exponent >= 0 else 1 / product


def _pow(x: Tensor, y: Tensor, **_: Any) -> Tensor:
    if isinstance(y, np.ndarray) and y.size == 1 and y.item() in range(-32, 33):
        return elementwise(lambda base: _power(base, int(y.item())), x)
    return elementwise(casadi.power, x, y)


def _convert(x: Tensor, *, new_dtype: np.dtype, **_: Any) -> Tensor:
    change = {"b": lambda a: a != 0, "i": _truncate, "u": _truncate}.get(np.dtype(new_dtype).kind)
    return x if change is None else elementwise(change, x)


def _dot_general(left: Tensor, right: Tensor, *, dimension_numbers: Any, **_: Any) -> Tensor:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left = grouped(left, left_batch, other_axes(left, [*left_batch, *left_summed]), left_summed)
    kept = other_axes(right, [*right_batch, *right_summed])
    right = grouped(right, right_batch, right_summed, kept)
    products = map(matmul, rearrange(list, left), rearrange(list, right))
    return rearrange(lambda *parts: np.array(parts), *products)


def _first_extreme(extreme: Callable[..., Any], x: Tensor, *, axes: Sequence[int], **_: Any) -> Any:
    table = grouped(x, axes, other_axes(x, axes))
    missed = elementwise(casadi.ne, table, fold(extreme, table, [0], 0))
    places = np.arange(table.shape[0])[:, None]
    return fold(casadi.fmin, choose(missed, places, places[-1:]), [0], 0)


def _broadcast_in_dim(
    x: np.ndarray, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: Any
) -> np.ndarray:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, added), shape)


def _slice(x: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: np.ndarray, value: np.ndarray, *, padding_config: Any, **_: Any) -> np.ndarray:
    for axis, (before, after, between) in enumerate(padding_config):
        count = x.shape[axis]
        length = before + after + count + max(count - 1, 0) * between
        source, gap = np.divmod(np.arange(length) - before, between + 1)
        source = np.where((gap == 0) & (source >= 0) & (source < count), source, count)
        x = np.take(np.insert(x, count, value, axis), source, axis)
    return x


_ELEMENTWISE = {
    **{
        name: getattr(casadi, name)
        for name in (
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
            *("asinh", "acosh", "atanh", "exp", "expm1", "log", "log1p", "sqrt", "erf"),
            *("sign", "floor", "ceil", "eq", "lt", "le", "gt", "ge"),
        )
    },
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "add_any": operator.add,
    "div": operator.truediv,
    "integer_div": lambda a, b: _truncate(a / b),
    "rem": casadi.fmod,
    "abs": casadi.fabs,
    "max": casadi.fmax,
    "min": casadi.fmin,
    "clamp": lambda low, x, high: casadi.fmin(casadi.fmax(x, low), high),
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / casadi.sqrt(x),
    "exp2": lambda x: casadi.exp(math.log(2) * x),
    "erfc": lambda x: 1 - casadi.erf(x),
    # Unlike 1 / (1 + exp(-x)), this has a finite derivative far out.
    "logistic": lambda x: 0.5 + 0.5 * casadi.tanh(0.5 * x),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "is_finite": lambda x: casadi.fabs(x) < math.inf,
    "boolean_and": casadi.logic_and,
    "boolean_or": casadi.logic_or,
    "boolean_not": casadi.logic_not,
    "boolean_xor": casadi.ne,
}
_MOVES = {
    "broadcast_in_dim": _broadcast_in_dim,
    "slice": _slice,
    "pad": _pad,
    "reshape": lambda x, *, dimensions, **_: x if dimensions is None else x.transpose(dimensions),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "rev": lambda x, *, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda x, *, reps, **_: np.tile(x, reps),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "unstack": lambda x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
}
_REDUCTIONS = {
    "reduce_prod": (operator.mul, 1),
    "reduce_max": (casadi.fmax, -math.inf),
    "reduce_min": (casadi.fmin, math.inf),
    "boolean_reduce_and": (casadi.logic_and, 1),
    "boolean_reduce_or": (casadi.logic_or, 0),
}
_RUNNING = {
    "cumsum": operator.add,
    "cumprod": operator.mul,
    "cummax": casadi.fmax,
    "cummin": casadi.fmin,
}


def _each_entry(function: Callable[..., Any]) -> Rule:
    return lambda *operands, **_: elementwise(function, *operands)


def _moving(move: Callable[..., Any]) -> Rule:
    return lambda *operands, **params: rearrange(functools.partial(move, **params), *operands)


def _reducing(combine: Callable[..., Any], empty: float) -> Rule:
    return lambda x, *, axes, **_: fold(combine, x, axes, empty)


def _running(combine: Callable[..., Any]) -> Rule:
    return lambda x, *, axis, reverse, **_: accumulate(combine, x, axis, reverse)


RULES: dict[str, Rule] = {
    **{name: _each_entry(function) for name, function in _ELEMENTWISE.items()},
    **{name: _moving(move) for name, move in _MOVES.items()},
    **{name: _reducing(*how) for name, how in _REDUCTIONS.items()},
    **{name: _running(combine) for name, combine in _RUNNING.items()},
    **dict.fromkeys(("squeeze", "copy", "stop_gradient", "name"), lambda x, **_: x),
    "ne": lambda a, b, **_: elementwise(_is_nan, a) if a is b else elementwise(casadi.ne, a, b),
    "pow": _pow,
    "integer_pow": lambda x, *, y, **_: elementwise(lambda base: _power(base, y), x),
    "convert_element_type": _convert,
    "select_n": lambda *operands, **_: choose(*operands),
    "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
    "dot_general": _dot_general,
    "reduce_sum": lambda x, *, axes, **_: total(x, axes),
    "argmax": functools.partial(_first_extreme, casadi.fmax),
    "argmin": functools.partial(_first_extreme, casadi.fmin),
    "gather": indexing.gather,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "scatter": indexing.scatter,
    "scatter-add": functools.partial(indexing.scatter, add=True),
}


def rule_for(primitive: str, operand_kind: str) -> Rule | None:
    """Some primitives mean one thing on integers or booleans and another elsewhere."""
    prefix = {"b": "boolean_", "i": "integer_", "u": "integer_"}.get(operand_kind, "")
    special = None if primitive == "pow" else RULES.get(prefix + primitive)
    return special or RULES.get(primitive)
