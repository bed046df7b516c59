"""One pass of a model over the records: its errors and, on request, its Gauss-Newton equations.

Each block is simulated first. The cell's derivatives at all its rows then come at once, and only
the linear recursion of the forward sensitivities is sequential. Memory does not depend on the
number of blocks.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.core.precision import array_module
from jaxsid.model.loops import scan
from jaxsid.model.rollout import over_slots
from jaxsid.model.single import Model, tap
from jaxsid.solvers.layout import BLOCK_ROWS, Plan, Signals
from jaxsid.solvers.losses import Loss, as_squares

# Up to this many states, a fused sum of rows beats a call to the matrix product.
_UNROLLED_STATES = 12


class Rows(NamedTuple):
    """A block's input regressors and outputs; where outputs are fed back, and their weights."""

    u: Float[Array, "rows regressors"]
    y: Float[Array, "rows outputs"]
    measured: Bool[Array, "rows outputs"]
    weight: Float[Array, "rows outputs"]
    warming: Bool[Array, " rows"]


class Sums(NamedTuple):
    """What a pass adds up. With Z = [Jacobian, errors], weighted, `products` is ZᵀZ.

    The Jacobian's columns are the parameters and then, if they are estimated, one chunk's initial
    state. `by_chunk` has the rows of ZᵀZ for those states, chunk by chunk. `entered` is the state
    that each chunk began from, and `moments` the sum of vᵀv over scored rows, with v the
    hidden state, its change since the last sample, and 1.
    """

    losses: Float[Any, " outputs"]
    products: Float[Any, "columns columns"]
    by_chunk: Float[Any, "chunks estimated columns"]
    entered: Float[Any, "chunks state"]
    moments: Float[Any, "hidden hidden"]


class Recursion(eqx.Module):
    """A model whose trained leaves come from a flat vector, and whose state is one too.

    The state is the window of past outputs, then the hidden state. `steps` is the horizon, or 1
    in free run. Rows are `independent` when all that is fed back is measured.
    """

    frame: Model
    free: Bool[Any, ""]
    shapes: tuple[tuple[int, ...] | None, ...] = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    independent: bool = eqx.field(static=True)
    estimated: bool = eqx.field(static=True)
    native: bool = eqx.field(static=True)

    def leaves(self, parameters: Float[Any, " parameters"]) -> list[Any]:
        shapes = [shape for shape in self.shapes if shape is not None]
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        return [parameters[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]

    def model(self, leaves: list[Any]) -> Model:
        others, structure = jax.tree.flatten(self.frame.cell)
        supply = iter(leaves)
        merged = [
            o if s is None else next(supply) for o, s in zip(others, self.shapes, strict=True)
        ]
        return self.frame.replaced(cell=jax.tree.unflatten(structure, merged))

    @property
    def outputs(self) -> int:
        return len(self.frame.scaling.y_scale)

    @property
    def window(self) -> int:
        return self.frame.y_reach * self.outputs

    def no_sums(self, parameters: Any, starts: Any, differentiate: bool) -> Sums:
        """The sums before the first block, for one lane or for all."""
        *chunks, size = starts.shape
        estimated, moments = size * self.estimated, 2 * (size - self.window) + 1
        columns = len(parameters) + estimated + 1 if differentiate else 0
        shapes = (self.outputs,), (columns, columns), (*chunks, estimated, columns), starts.shape
        xp = array_module(starts)
        return Sums(*(xp.zeros(shape, starts.dtype) for shape in (*shapes, (moments, moments))))

    def rows(self, signals: Signals, block: Plan) -> Rows:
        times = block.row + jnp.arange(BLOCK_ROWS, dtype=jnp.int32)
        taps = self.frame.regressors.u
        u = (
            signals.u[times[:, None] - taps.lag[None, :], taps.channel[None, :]]
            if len(taps.lag)
            else signals.u[:BLOCK_ROWS, :0]
        )
        y, present, weight = (
            jax.lax.dynamic_slice_in_dim(part, block.row, BLOCK_ROWS) for part in signals[1:]
        )
        warming = times < block.scored_from
        scored = (~warming & (times < block.end))[:, None]
        measured = present & (warming | ~self.free)[:, None]
        return Rows(u, y, measured, jnp.where(scored, weight, 0), warming)

    def react(self, leaves: list[Any], state: Array, u: Array, y: Array, measured: Array) -> Array:
        """The prediction and the next hidden state, as one vector."""
        model = self.model(leaves)
        past = tap(state[: self.window].reshape(-1, self.outputs), model.regressors.y, 1)
        x = jnp.concatenate([past, u])
        predicted, _, hidden = model.react(state[self.window :], x, y, measured)
        return jnp.concatenate([predicted, hidden])

    def following(self, state: Array, result: Array, y: Any, measured: Array) -> Array:
        """The next state. With a trailing axis and `y` at 0, the next sensitivities."""
        predicted, hidden = result[: self.outputs], result[self.outputs :]
        if not self.window:
            return hidden
        fed_back = jnp.where(measured.reshape(-1, *[1] * (state.ndim - 1)), y, predicted)
        return jnp.concatenate([fed_back, state[: self.window - self.outputs], hidden])

    def sources(self, slots: Array) -> Array:
        """Slot 0 goes on with the measurement; a copy of it, and the other slots, without."""
        return slots if self.steps == 1 else jnp.concatenate([slots[:1], slots])

    def masks(self, rows: Rows) -> Bool[Array, "rows sources outputs"]:
        """Which sources get the measurement: the first and, in the warm-up, all."""
        is_first = jnp.arange(self.steps + (self.steps > 1)) == 0
        return rows.measured[:, None, :] & (is_first[None, :] | rows.warming[:, None])[..., None]

    def simulate(
        self, leaves: list[Any], slots: Float[Array, "steps state"], rows: Rows
    ) -> tuple[Array, tuple[Float[Array, "rows sources state"], Float[Array, "rows outputs"]]]:
        """The slots after a block, and each row's states and errors."""

        # Finding the errors afterwards keeps the loop short enough for XLA's quickest executor.
        def errors(states: Array, measured: Array) -> Array:
            each = jax.vmap(self.react, (None, 0, 0, 0, 0))(
                leaves, states, rows.u, rows.y, measured
            )
            return each[:, : self.outputs] - rows.y

        if self.independent:
            past = jnp.concatenate([rows.y[::-1].reshape(-1), slots[0]])
            offsets = self.outputs * np.arange(BLOCK_ROWS, 0, -1)
            states = past[offsets[:, None] + np.arange(self.window)]
            return past[None, : self.window], (states[:, None], errors(states, rows.measured))

        def sample(slots: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            u, y, masks = row

            def advance(state: Array, measured: Array) -> Array:
                return self.following(state, self.react(leaves, state, u, y, measured), y, measured)

            sources = self.sources(slots)
            advanced = over_slots(advance, sources, masks)
            return advanced[: self.steps], sources

        masks = self.masks(rows)
        slots, states = scan(sample, slots, (rows.u, rows.y, masks), self.native)
        return slots, (states, errors(states[:, -1], masks[:, -1]))

    def jacobian(
        self,
        leaves: list[Any],
        sensitivities: Float[Array, "steps state columns"],
        states: Float[Array, "rows sources state"],
        rows: Rows,
    ) -> tuple[Array, Float[Array, "rows outputs columns"]]:
        """The sensitivities after a block, and the derivatives of its errors."""
        columns = sensitivities.shape[-1]

        def local(state: Array, u: Array, y: Array, measured: Array) -> tuple[Array, Array]:
            arguments = leaves, state, u, y, measured
            if self.window:
                # In reverse, reading from the window becomes a scatter, which is slow on a CPU.
                by_leaf = jax.jacrev(self.react)(*arguments)
                by_state = jax.jacfwd(self.react, 1)(*arguments)
            else:
                by_leaf, by_state = jax.jacrev(self.react, (0, 1))(*arguments)
            parts = [part.reshape(len(part), -1) for part in by_leaf]
            rest = jnp.zeros((len(parts[0]), columns - sum(p.shape[1] for p in parts)), state.dtype)
            return by_state, jnp.concatenate([*parts, rest], axis=1)

        masks = self.masks(rows)
        count = masks.shape[1]
        by_state, direct = jax.vmap(local)(
            states.reshape(BLOCK_ROWS * count, states.shape[2]),
            jnp.repeat(rows.u, count, axis=0),
            jnp.repeat(rows.y, count, axis=0),
            masks.reshape(-1, self.outputs),
        )
        if self.independent or not states.shape[-1]:
            return sensitivities, direct[count - 1 :: count]

        def advance(state: Array, slope: Array, direct: Array, measured: Array) -> Any:
            result = direct + _times(slope, state)
            return self.following(state, result, 0, measured), result[: self.outputs]

        def sample(slots: Array, row: Array) -> tuple[Array, Array]:
            # Slicing here, not through the scan's inputs, saves a copy of the block's derivatives.
            own = [jax.lax.dynamic_slice_in_dim(p, row * count, count) for p in (by_state, direct)]
            advanced, derivatives = over_slots(advance, self.sources(slots), *own, masks[row])
            return advanced[: self.steps], derivatives[-1]

        return jax.lax.scan(sample, sensitivities, jnp.arange(BLOCK_ROWS, dtype=jnp.uint32))


def block_losses(loss: Loss, errors: Array, rows: Rows) -> Float[Array, " outputs"]:
    # Unscored rows may have diverged, and a zero weight would not remove their NaN.
    return (rows.weight * loss(jnp.where(rows.weight > 0, errors, 0))).sum(axis=0)


def sweep(
    recursion: Recursion,
    loss: Loss,
    signals: Signals,
    plan: Plan,
    parameters: Float[Array, " parameters"],
    starts: Float[Array, "chunks state"],
    emphasis: Float[Any, " outputs"],
    differentiate: bool,
    carry_on: Bool[Any, ""],
) -> Sums:
    """Run one lane. With `carry_on`, a chunk that follows another ignores its initial state.

    `emphasis` weighs the outputs in `products`, which are zero unless we `differentiate`.
    """
    leaves, known, size = recursion.leaves(parameters), len(parameters), starts.shape[1]
    sums = Sums(*map(jnp.asarray, recursion.no_sums(parameters, starts, differentiate)))
    columns = len(sums.products)
    fresh = jnp.eye(size, columns, known, starts.dtype) * float(recursion.estimated)
    dtype = starts.dtype

    def run(index: Array, carry: tuple[Array, Array, Sums]) -> tuple[Array, Array, Sums]:
        slots, sensitivities, sums = carry
        block = Plan._make([*(column[index] for column in plan[:-1]), plan.count])
        rows = recursion.rows(signals, block)
        restart = block.opens & ~(carry_on & block.follows)
        slots = jnp.where(restart, starts[block.chunk][None], slots)
        entered = jnp.where(block.opens, slots[0], sums.entered[block.chunk])
        slots, (states, errors) = recursion.simulate(leaves, slots, rows)
        scored = rows.weight > 0

        def add_equations(sensitivities: Array, products: Array, by_chunk: Array) -> Any:
            sensitivities = jnp.where(block.opens, fresh[None], sensitivities)
            sensitivities, jacobian = recursion.jacobian(leaves, sensitivities, states, rows)
            weights, working = as_squares(loss, errors)
            root = jnp.sqrt(rows.weight * emphasis[None, :] * weights)
            is_error = (jnp.arange(columns) == columns - 1)[None, None, :]
            both = jnp.where(is_error, working[..., None], jacobian) * root[..., None]
            both = jnp.where(scored[..., None], both, 0).reshape(-1, columns)
            # XLA's fast matrix product wants the transpose to exist, not to be folded in.
            added = jax.lax.optimization_barrier(both.T) @ both
            own = by_chunk[block.chunk] + added[known:-1]
            by_chunk = jax.lax.dynamic_update_index_in_dim(by_chunk, own, block.chunk, 0)
            return sensitivities, products + added, by_chunk

        equations = sensitivities, sums.products, sums.by_chunk
        sensitivities, products, by_chunk = (
            add_equations(*equations) if differentiate else equations
        )
        hidden = states[:, 0, recursion.window :]
        change = jnp.diff(hidden, axis=0, prepend=hidden[:1])
        hidden = jnp.concatenate([hidden, change, jnp.ones((BLOCK_ROWS, 1), dtype)], axis=1)
        hidden = jnp.where(scored.any(axis=1)[:, None], hidden, 0)
        sums = Sums(
            sums.losses + block_losses(loss, errors, rows),
            products,
            by_chunk,
            jax.lax.dynamic_update_index_in_dim(sums.entered, entered, block.chunk, 0),
            sums.moments + hidden.T @ hidden,
        )
        return slots, sensitivities, sums

    slots = jnp.zeros((recursion.steps, size), dtype)
    sensitivities = jnp.zeros((recursion.steps, size, columns), dtype)
    return jax.lax.fori_loop(0, plan.count, run, (slots, sensitivities, sums))[2]


def _times(slope: Float[Array, "rows state"], state: Float[Array, "state columns"]) -> Array:
    if len(state) > _UNROLLED_STATES:
        return slope @ state
    return sum(slope[:, i, None] * state[i][None, :] for i in range(len(state)))  # type: ignore[return-value]
