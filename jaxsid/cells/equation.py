"""A user's function of state, inputs and parameters, traced once and then known by what it does."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_context, eval_jaxpr
from jax.extend.core import Literal, jaxprs_in_params
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError, listing
from jaxsid.core.precision import jit_disabled, single_precision

# Each parameter's name, and the shape of its value.
Layout = tuple[tuple[str, tuple[int, ...]], ...]

_LINEAR = {
    *("add", "add_any", "sub", "neg", "broadcast_in_dim", "reshape", "squeeze", "slice", "rev"),
    *("concatenate", "split", "stack", "unstack", "transpose", "reduce_sum", "pad", "copy"),
    "cumsum",
}
_LINEAR_IN_FIRST = {"div", "gather", "dynamic_slice"}


class Equation:
    """`function(x, u, p)`, where `p` is a dictionary, as compiled code calls it.

    Two that compute alike are equal, so a lambda that is written anew compiles nothing anew.
    Variables that it reads from outside are frozen as they were.
    """

    def __init__(
        self, function: Callable[..., Any], role: str, sizes: Sequence[int], layout: Layout
    ) -> None:
        """`sizes` count the states, the inputs and the results."""
        if not callable(function):
            raise InputError(f"{role} is a function of (x, u, p), not {function!r}")
        self.function, self.role, self.sizes, self.layout = function, role, tuple(sizes), layout
        self.name: str = getattr(function, "__name__", "")
        self._traces: dict[bool, Any] = {}
        traced = self._traced(not single_precision())
        self._jaxpr = traced.jaxpr
        # Whether the result depends on each parameter.
        marks = np.eye(len(layout), len(layout) + 2, 2, int).tolist()
        self.reads = tuple(_degrees(traced.jaxpr, own)[0] > 0 for own in marks)
        self._key = hashlib.sha256(f"{traced.jaxpr}".encode() + _constants(traced)).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equation) and self._key == other._key

    def __repr__(self) -> str:
        return f"Equation({self.name})"

    def __call__(self, x: Array, u: Array, values: Sequence[Array]) -> Float[Array, " results"]:
        """`values` has an array for each parameter."""
        if jit_disabled():
            return self._applied(x, u, *values)
        traced = self._traced(x.dtype == np.float64)
        return eval_jaxpr(traced.jaxpr, traced.consts, x, u, *values)[0]

    def is_affine(self, in_inputs: bool) -> bool:
        """Whether its form proves it affine in the state and, if asked, the inputs with it."""
        return _degrees(self._jaxpr, [1, int(in_inputs)] + [0] * len(self.layout))[0] <= 1

    def _applied(self, x: Any, u: Any, *values: Array) -> Array:
        named = {name: value for (name, _), value in zip(self.layout, values, strict=True)}
        result, wanted = jnp.asarray(self.function(x, u, named)), (self.sizes[2],)
        if result.shape != wanted and (result.shape, wanted) != ((), (1,)):
            raise InputError(
                f"{self.role} gives shape {result.shape}, but {wanted} is needed: "
                f"one value for each {'state' if self.role == 'rates' else 'output'}"
            )
        if jnp.iscomplexobj(result):
            raise InputError(f"{self.role} gives complex values; give both parts as real ones")
        return result.reshape(wanted).astype(values[0].dtype)

    def _traced(self, wide: bool) -> Any:
        if wide not in self._traces:
            shapes = [self.sizes[:1], self.sizes[1:2], *(shape for _, shape in self.layout)]
            arrays = [
                jax.ShapeDtypeStruct(own, np.float64 if wide else np.float32) for own in shapes
            ]
            with eval_context(), jax.enable_x64(wide), self._explained():
                self._traces[wide] = jax.make_jaxpr(functools.partial(self._applied))(*arrays)
                self._check_indices(*arrays)
        return self._traces[wide]

    @np.errstate(all="ignore")
    def _check_indices(self, x: Any, u: Any, *values: Any) -> None:
        """JAX answers `u[1]` with the last input there is. NumPy raises."""
        signals = (np.ones(each.shape, each.dtype) for each in (x, u))
        try:
            jax.eval_shape(functools.partial(self._applied, *signals), *values)
        except IndexError:
            raise
        except Exception:  # It may use what only JAX's arrays have, such as `at`.
            return

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"JAX cannot trace {self.role} ({_first_line(error)}); use jax.numpy in place of "
                "math and numpy, and jnp.where in place of if, min and max"
            ) from error
        except KeyError as error:
            known = listing([name for name, _ in self.layout], near=str(error))
            raise InputError(
                f"{self.role} reads the parameter {error}, which was not given; there are {known}"
            ) from error
        except Exception as error:  # It is the user's code, so it can raise anything.
            states, inputs, _ = self.sizes
            raise InputError(
                f"{self.role}(x, u, p) fails with {states} state(s) in x and {inputs} input(s) "
                f"in u: {type(error).__name__}: {_first_line(error)}"
            ) from error


def parted(values: Any, layout: Layout) -> list[Any]:
    """A flat vector as one array for each parameter."""
    ends = np.cumsum([0, *(math.prod(shape) for _, shape in layout)]).tolist()
    return [values[a:b].reshape(s) for (_, s), a, b in zip(layout, ends, ends[1:], strict=False)]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:200]


def _constants(closed: Any) -> bytes:
    """All the numbers in a trace, which its text leaves out or rounds."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values, inner = list(getattr(closed, "consts", ())), []
    for equation in jaxpr.eqns:
        values += [each.val for each in equation.invars if isinstance(each, Literal)]
        inner += [own for own in equation.params.values() if hasattr(own, "consts")]
        inner += jaxprs_in_params(equation.params)
    return b"".join([*(np.asarray(each).tobytes() for each in values), *map(_constants, inner)])


def _degrees(jaxpr: Any, given: Sequence[int]) -> list[int]:
    """For each result: 0 if it is constant in the arguments of degree 1, 1 if affine, else 2."""
    known = dict(zip(jaxpr.invars, given, strict=True))

    def degrees(variables: Sequence[Any]) -> list[int]:
        return [0 if isinstance(each, Literal) else known.get(each, 0) for each in variables]

    for equation in jaxpr.eqns:
        name, own = equation.primitive.name, degrees(equation.invars)
        if name == "jit":
            found = _degrees(equation.params["jaxpr"].jaxpr, own)
        else:
            floating = all(each.aval.dtype.kind == "f" for each in equation.outvars)
            linear = (
                name in _LINEAR
                or (name in ("mul", "dot_general") and sum(own) <= 1)
                or (name in _LINEAR_IN_FIRST and not any(own[1:]))
                or (name == "select_n" and not own[0])
                or (name == "convert_element_type" and floating)
            )
            found = [max(own, default=0) if linear else 2 * any(own)] * len(equation.outvars)
        known.update(zip(equation.outvars, found, strict=True))
    return degrees(jaxpr.outvars)


def first_states(count: int) -> Callable[..., Array]:
    """The output function of a model that was given none."""
    return lambda x, u, p: x[:count]
