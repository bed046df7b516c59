"""What single precision costs a model, measured on a long run."""

import subprocess
from numbers import Real
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsid.analysis.validity import training_spans
from jaxsid.core.errors import InputError
from jaxsid.core.precision import cast
from jaxsid.export.compiler import NotCompiled, compiled
from jaxsid.export.translation import exported
from jaxsid.model.base import AbstractModel
from jaxsid.records.data import Data, Record, with_channels
from jaxsid.records.gaps import interpolated
from jaxsid.records.times import TIME_STEP

_ROWS, _LONGEST_HOLD, _FEWEST_ROWS = 32_768, 2_000, 50
# A run that is this many half-ranges out has diverged, and is judged only until then.
_DIVERGED = 1e4
# Without a compiler JAX stands in, which rounds in another order. Its errors count this many times.
_CAUTION = 10
_TRIAL = """
#include <stdio.h>
int main(int count, char **paths) {{
  static float u[{rows} * {inputs} + 1], y[{rows} * {outputs}];
  static float made[{outputs}], x[{NAME}_STATE_SIZE + 1];
  FILE *given = fopen(paths[1], "rb"), *results = fopen(paths[2], "wb");
  if (fread(u, 4, {rows} * {inputs}, given) + fread(y, sizeof y, 1, given) == 0) return 1;
  for (int measured = 0; measured < 2; ++measured) {{
    {name}_initial_state(x, u, y);
    for (long t = {NAME}_WARMUP; t < {rows}; ++t) {{
      {name}_output(x, u + t * {inputs}, made);
      {name}_advance(x, u + t * {inputs}, measured ? y + t * {outputs} : NULL);
      fwrite(made, sizeof made, 1, results);
    }}
  }}
  return fclose(results);
}}
"""


class Rounding(NamedTuple):
    """Per output, in its units: the largest difference from float64, and the run's `spread`.

    Unless the C itself was `compiled` and run, the differences are estimates.
    """

    free_run: Float[np.ndarray, " outputs"]
    one_step: Float[np.ndarray, " outputs"]
    spread: Float[np.ndarray, " outputs"]
    compiled: bool

    def __str__(self) -> str:
        how = "measured" if self.compiled else "estimated, for want of a C compiler,"
        return f"Its error against float64 was {how} at {self.share:.1e} standard deviations."

    @property
    def share(self) -> float:
        """The largest of the errors, as a share of its output's standard deviation."""
        return float((np.maximum(self.free_run, self.one_step) / self.spread).max())


def checked_rounding(
    model: AbstractModel, code: str, name: str, warmup: int, data: Data | None, tolerance: float
) -> Rounding:
    """The errors of `code` on the longest record, or on steps. Large ones are refused."""
    if not (isinstance(tolerance, Real) and float(tolerance) > 0):
        raise InputError(f"the tolerance is a positive share, such as 0.001, not {tolerance!r}")
    model = exported(model)
    middle, half = training_spans(model)[1]
    if data is None:
        u, y = _steps(model, warmup)
        free = _in_jax(model, Record(u, y), warmup, wide=True)[0]
        farthest = _DIVERGED * half
        y[warmup:] = np.clip(np.nan_to_num(free), middle - farthest, middle + farthest)
        y[warmup:] += 0.01 * half * np.random.default_rng(0).normal(size=free.shape)
    else:
        records = interpolated(with_channels(data, model.channels)).records
        u, y = max(records, key=lambda record: len(record.y))
    record = Record(u[:, : len(model.inputs)], y)
    wide = _in_jax(model, record, warmup, wide=True)
    kept = np.logical_and.accumulate((abs(wide - middle) < _DIVERGED * half).all(axis=(0, 2)))
    if kept.sum() < min(_FEWEST_ROWS, len(kept)):
        raise InputError(
            "the error of single precision cannot be measured, since the model's run diverges at "
            "once; give records on which it does not"
        )
    try:
        narrow, caution = _in_c(code, name, record).reshape(wide.shape), 1
    except (NotCompiled, OSError, subprocess.CalledProcessError):  # It may be for another machine.
        narrow, caution = _in_jax(model, record, warmup, wide=False), _CAUTION
    errors = caution * abs(narrow[:, kept] - wide[:, kept]).max(axis=1)
    errors, spread = np.where(np.isnan(errors), np.inf, errors), wide[0, kept].std(axis=0)
    found = Rounding(errors[0], errors[1], np.maximum(spread, half / 2), caution == 1)
    if found.share > tolerance:
        worst = np.argmax(errors.max(axis=0) / found.spread)
        raise InputError(
            f"in single precision, {model.outputs[worst]} is off by up to "
            f"{found.free_run[worst]:.2g} in free run and {found.one_step[worst]:.2g} one step "
            f"ahead, which is {found.share:.2g} of its standard deviation, past the tolerance of "
            f"{tolerance:g}; use double precision, or fit the signals less their offsets or at a "
            "longer sample time"
        )
    return found


def _in_c(code: str, name: str, record: Record) -> Float[np.ndarray, " values"]:
    sizes = {"rows": len(record.y), "inputs": record.u.shape[1], "outputs": record.y.shape[1]}
    program = code + _TRIAL.format(name=name, NAME=name.upper(), **sizes)
    with compiled(program, "trial.exe") as trial:
        given, results = trial.with_name("given"), trial.with_name("results")
        np.concatenate([signal.ravel() for signal in record], dtype=np.float32).tofile(given)
        subprocess.run([trial, given, results], check=True, capture_output=True)
        return np.fromfile(results, np.float32)


def _in_jax(
    model: AbstractModel, record: Record, warmup: int, wide: bool
) -> Float[np.ndarray, "2 rows outputs"]:
    """Free run and one step ahead. No `kernel`, since those choose their own precision."""

    def both(model: AbstractModel, u: Any, y: Any) -> Any:
        first = model.start(u[:warmup], y[:warmup])

        def sample(state: Any, row: Any) -> tuple[Any, Any]:
            return model.step(state, *row), model.emit(state, row[0])

        def run(measured: Any) -> Any:
            rows = u[warmup:], y[warmup:], jnp.full(y[warmup:].shape, measured)
            return jax.lax.scan(sample, first, rows)[1]

        return jax.lax.map(run, jnp.array([False, True]))

    if len(record.y) <= warmup:
        raise InputError(f"the records must be longer than the warm-up of {warmup} samples")
    with jax.enable_x64(wide), jax.default_matmul_precision("highest"):
        return np.array(eqx.filter_jit(both)(*cast((model.numerics(), *record))), float)


def _steps(model: AbstractModel, warmup: int) -> Record:
    """Quick and slow steps of the inputs, after a warm-up in the middle of every range."""
    rng, (inputs, outputs) = np.random.default_rng(0), training_spans(model)
    u, y = (np.tile(span.middle, (warmup + _ROWS, 1)) for span in (inputs, outputs))
    for name, signal, half in zip(model.inputs, u.T, inputs.half, strict=True):
        if name == TIME_STEP:  # Its range has no end.
            signal[:] = model.sample_time
            continue
        holds = (_LONGEST_HOLD ** rng.random(_ROWS // 20)).astype(int)
        levels = np.repeat(rng.uniform(-1, 1, len(holds)), holds)
        signal[warmup:] += half * np.resize(levels, _ROWS)
    return Record(u, y)
