"""A model's steps as CasADi functions of one flat state."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxsid.analysis.state_equations import state_units, unflattened
from jaxsid.core.atomic import StrPath, write_atomically
from jaxsid.export.tensors import casadi, symbol
from jaxsid.export.translation import translate
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import resolve_warmup


class CasadiModel(NamedTuple):
    """`casadi.Function`s in the user's units. The state `x` is that of `state_vector`.

    `initial_state(u_past, y_past)` takes a row per sample, oldest first. `output(x, u)` predicts
    this sample. `advance(x, u)` feeds that prediction back, and `advance_measured(x, u, y)` the
    measurement, except where it is NaN.
    """

    initial_state: Any
    output: Any
    advance: Any
    advance_measured: Any


def to_casadi(model: Any, warmup: int | None = None) -> CasadiModel:
    """The model's steps in CasADi. `initial_state` takes exactly `warmup` past samples."""
    model = as_model(model)
    start, steps = flat_start(model, warmup), flat_steps(model)
    # Scalar graphs are the fastest to differentiate, but cannot index by a computed value.
    for index, step in enumerate(steps):
        with contextlib.suppress(RuntimeError):
            steps[index] = step.expand(step.name(), {"cse": True})
    past = [casadi.MX.sym(name, *start.size_in(name)[::-1]) for name in start.name_in()]
    state = start.call([table.T for table in past], True, False)
    return CasadiModel(casadi.Function(start.name(), past, state, start.name_in(), ["x"]), *steps)


def export_casadi(model: Any, path: StrPath, warmup: int | None = None) -> None:
    """Write the functions of `to_casadi`; `casadi.FileDeserializer(path).unpack()` lists them."""
    serializer = casadi.StringSerializer()
    serializer.pack(list(to_casadi(model, warmup)))
    with write_atomically(path) as file:
        file.write(serializer.encode().encode())


def flat_start(model: AbstractModel, warmup: int | None, single: bool = False) -> Any:
    """`initial_state`. Past samples are columns, which is C's row-major order."""
    rows, inputs, outputs = resolve_warmup([model], warmup), len(model.inputs), len(model.outputs)
    past = symbol("u_past", (rows, inputs)), symbol("y_past", (rows, outputs))
    flat, _ = _conversions(model, single)
    state = translate(lambda model, *past: flat(model.start(*past)), model, *past, single=single)
    tables = [casadi.reshape(table.entries, table.shape[1], rows) for table in past]
    return casadi.Function("initial_state", tables, [state], ["u_past", "y_past"], ["x"])


def flat_steps(model: AbstractModel, single: bool = False) -> list[Any]:
    """`output`, `advance` and `advance_measured`, as graphs of whole-array operations."""
    outputs, (flat, nested) = len(model.outputs), _conversions(model, single)
    x = symbol("x", state_units(model).offset.shape)
    u, y = symbol("u", (len(model.inputs),)), symbol("y", (outputs,))

    def output(model: AbstractModel, x: Array, u: Array) -> Array:
        return model.emit(nested(x), u)

    def advance(model: AbstractModel, x: Array, u: Array) -> Array:
        return flat(model.step(nested(x), u, jnp.zeros(outputs), jnp.zeros(outputs, bool)))

    def advance_measured(model: AbstractModel, x: Array, u: Array, y: Array) -> Array:
        return flat(model.step(nested(x), u, y, ~jnp.isnan(y)))

    def compiled(step: Any, result: str, **arguments: Any) -> Any:
        symbols = [argument.entries for argument in arguments.values()]
        expression = translate(step, model, *arguments.values(), single=single)
        return casadi.Function(step.__name__, symbols, [expression], list(arguments), [result])

    return [
        compiled(output, "y", x=x, u=u),
        compiled(advance, "x_next", x=x, u=u),
        compiled(advance_measured, "x_next", x=x, u=u, y=y),
    ]


def _conversions(model: AbstractModel, single: bool) -> tuple[Callable, Callable]:
    """From a state to its vector, and back."""
    if single:  # The vector stays scaled, since offsets would take its few digits at every step.
        return lambda state: ravel_pytree(state)[0], lambda x: unflattened(model, x)
    _, offset, scale = state_units(model)
    return (
        lambda state: ravel_pytree(state)[0] * scale + offset,
        lambda x: unflattened(model, (x - offset) / scale),
    )
