"""Run a JAX function on CasADi symbols, by walking its jaxpr."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxsid.core.errors import InputError
from jaxsid.core.precision import cast, real_dtype
from jaxsid.export.primitives import rule_for
from jaxsid.export.tensors import (
    Symbolic,
    Tensor,
    casadi,
    choose,
    column,
    rearrange,
    reshape,
    symbol,
    tensor,
)
from jaxsid.model.single import Model

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")


def translate(
    function: Callable[..., Any], constants: Any, *arguments: Symbolic, single: bool = False
) -> Any:
    """The one array that `function(constants, *arguments)` returns, as an MX column.

    With `single`, the function sees float32, and so takes the guards against rounding that suit it.
    """
    constants = exported(constants)
    with jax.enable_x64(not single):
        arrays, static = eqx.partition(cast(constants), eqx.is_array)
        shapes = [jax.ShapeDtypeStruct(x.shape, real_dtype()) for x in arguments]
        jaxpr = jax.make_jaxpr(lambda a, *x: function(eqx.combine(a, static), *x))(arrays, *shapes)
        (result,) = _run(jaxpr, [*jax.tree.leaves(arrays), *arguments])
    return casadi.MX(column(result))


def exported(tree: Any) -> Any:
    """With each model in the form that generated code takes."""

    def own(node: Any) -> Any:
        return node.replaced(cell=node.cell.exported()) if isinstance(node, Model) else node

    return jax.tree.map(own, tree, is_leaf=lambda node: isinstance(node, Model))


def _run(closed: Any, arguments: Sequence[Any]) -> list[Tensor]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values: dict[Any, Any] = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, Literal) else values[variable]
        is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        return value if is_key or isinstance(value, Symbolic) else np.asarray(value)

    for equation in _needed(jaxpr):
        results = _apply(equation, [*map(read, equation.invars)])
        for variable, result in zip(equation.outvars, results, strict=True):
            values[variable] = reshape(result, variable.aval.shape)
    return [*map(read, jaxpr.outvars)]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on. The others need no rule."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _apply(equation: Any, operands: list[Tensor]) -> Sequence[Tensor]:
    name, params = equation.primitive.name, equation.params
    inputs, outputs = ([v.aval for v in side] for side in (equation.invars, equation.outvars))
    kinds = [getattr(aval.dtype, "kind", "?") for aval in (*inputs, *outputs)]
    if not any(aval.size for aval in outputs):
        return [np.zeros(aval.shape) for aval in outputs]
    if name in _CALLS:
        return _run(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"], operands)
    if name == "scan":
        return _scan(params, operands, outputs)
    if name == "cond":
        branches = [_run(branch, operands[1:]) for branch in params["branches"]]
        return [choose(operands[0], *cases) for cases in zip(*branches, strict=True)]
    if set(kinds) - set("biuf"):
        raise InputError(f"cannot export JAX's {name!r} on values that are not real numbers")
    if rule := rule_for(name, kinds[0]):
        results = rule(*operands, **params)
    elif not any(isinstance(x, Symbolic) for x in operands):
        typed = (np.asarray(x, aval.dtype) for x, aval in zip(operands, inputs, strict=True))
        results = jax.tree.map(np.asarray, equation.primitive.bind(*typed, **params))
    else:
        raise InputError(
            f"cannot export this model: its cell applies the JAX primitive {name!r} to the "
            "signals, and that has no translation to CasADi"
        )
    return results if equation.primitive.multiple_results else [results]


def _scan(params: Any, operands: list[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    """The body becomes a function that is called for each row, so its code appears once."""
    if "ft_in" in params:  # Newer versions of JAX give the groups, not their sizes.
        fixed, carried, _ = (len(group.vals) for group in params["ft_in"].unpack())
    else:
        fixed, carried = params["num_consts"], params["num_carry"]
    length, direction = params["length"], -1 if params["reverse"] else 1
    constants, carry = operands[:fixed], operands[fixed : fixed + carried]
    if length == 0:
        return [*carry, *(np.zeros(aval.shape) for aval in outputs[carried:])]
    tables = [rearrange(lambda a: a[::direction], x) for x in operands[fixed + carried :]]

    # Known constants stay known inside the body. The others are carried along unchanged.
    inside = [symbol("fixed", x.shape) if isinstance(x, Symbolic) else x for x in constants]
    passed = [x for x in inside if isinstance(x, Symbolic)]
    state = [symbol("carry", x.shape) for x in carry]
    rows = [symbol("row", x.shape[1:]) for x in tables]
    results = _run(params["jaxpr"], [*inside, *state, *rows])
    body = casadi.Function(
        "sample",
        [_joined([*state, *passed]), *map(column, rows)],
        [_joined([*results[:carried], *passed]), *map(column, results[carried:])],
    )
    first = _joined([*carry, *(x for x in constants if isinstance(x, Symbolic))])
    by_row = [casadi.reshape(column(x), x.size // length, length) for x in tables]
    if carried == len(results) and by_row:
        last, stacked = _final_state(body, rows, first, by_row), []
    else:
        states, *stacked = body.mapaccum("samples", length).call([first, *by_row])
        last = states[:, -1]
    parts = casadi.vertsplit(last, np.cumsum([0, *(x.size for x in [*state, *passed])]).tolist())
    return [tensor(part, x.shape) for part, x in zip(parts, state, strict=False)] + [
        rearrange(lambda a: a[::direction], tensor(part, aval.shape))
        for part, aval in zip(stacked, outputs[carried:], strict=True)
    ]


def _final_state(body: Any, rows: Sequence[Symbolic], state: Any, tables: Sequence[Any]) -> Any:
    """Unlike `mapaccum`, this keeps no earlier states, so its memory does not grow with them.

    Each level runs the level below twice, and the binary digits of the length pick the levels.
    """
    start = casadi.MX.sym("state", state.shape[0])
    block = casadi.MX.sym("rows", sum(row.size for row in rows))
    parts = casadi.vertsplit(block, np.cumsum([0, *(row.size for row in rows)]).tolist())
    level = casadi.Function("samples", [start, block], [body(start, *parts)])
    table, done = casadi.vertcat(*tables), 0
    length = tables[0].shape[1]
    for width in (2**power for power in range(length.bit_length())):
        if length & width:
            state, done = level(state, table[:, done : done + width]), done + width
        block = casadi.MX.sym("rows", table.shape[0], 2 * width)
        twice = level(level(start, block[:, :width]), block[:, width:])
        level = casadi.Function("samples", [start, block], [twice])
    return state


def _joined(parts: Sequence[Tensor]) -> Any:
    return casadi.vertcat(casadi.MX(0, 1), *map(column, parts))
