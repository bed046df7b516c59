"""A model as one C99 source file and its header."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsid.analysis.state_equations import state_units
from jaxsid.core.atomic import StrPath, write_atomically
from jaxsid.core.errors import InputError
from jaxsid.export.functions import flat_start, flat_steps
from jaxsid.export.rounding import Rounding, checked_rounding
from jaxsid.export.tensors import casadi
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import resolve_warmup
from jaxsid.records.data import Data

_HEADER = """\
/* A model exported by jaxsid. It needs only <math.h>, allocates nothing and keeps no state.
   Values are in the units of the data. Give NULL for an array of size 0. */
#ifndef {NAME}_H_INCLUDED
#define {NAME}_H_INCLUDED

#define {NAME}_STATE_SIZE {states}
#define {NAME}_INPUTS {inputs}
#define {NAME}_OUTPUTS {outputs}
#define {NAME}_WARMUP {warmup}
/* 0 if the data gave none. */
#define {NAME}_SAMPLE_TIME {sample_time!r}
/* Initialisers for arrays of const char *, in UTF-8, each ending in a null pointer. */
#define {NAME}_INPUT_NAMES {input_names}
#define {NAME}_OUTPUT_NAMES {output_names}

#ifdef __cplusplus
extern "C" {{
#endif

/* Set the state from the last {NAME}_WARMUP samples: a row per sample, oldest first.
   NaN marks a missing output. Work arrays take {start_bytes} bytes of stack. */
void {name}_initial_state({real} *state, const {real} *u_past, const {real} *y_past);

/* Predict this sample's outputs y. Work arrays take {output_bytes} bytes of stack. */
void {name}_output(const {real} *state, const {real} *u, {real} *y);

/* Move the state to the next sample. Where the measurement y is NULL, or an entry of it is NaN,
   the model feeds back its own prediction. Work arrays take {advance_bytes} bytes of stack. */
void {name}_advance({real} *state, const {real} *u, const {real} *y);

#ifdef __cplusplus
}}
#endif

#endif
"""

_CALLER = """
static void {name}_run_{step}(const {real} *a, const {real} *b, const {real} *c, {real} *result) {{
  const {real} *arg[{arg}];
  {real} *res[{res}], w[{w}], out[{out}];
  casadi_int iw[{iw}], i;
  arg[0] = a; arg[1] = b; arg[2] = c; res[0] = out;
  {name}_casadi_{step}(arg, res, iw, w, 0);
  for (i = 0; i < {size}; ++i) result[i] = out[i];
}}
"""

_INTERFACE = """
void {name}_initial_state({real} *state, const {real} *u_past, const {real} *y_past) {{
  {name}_run_initial_state(u_past, y_past, 0, state);
}}

void {name}_output(const {real} *state, const {real} *u, {real} *y) {{
  {name}_run_output(state, u, 0, y);
}}

void {name}_advance({real} *state, const {real} *u, const {real} *y) {{
  if (y) {name}_run_advance_measured(state, u, y, state);
  else {name}_run_advance(state, u, 0, state);
}}
"""

_MATHS = (
    "a?(?:sin|cos|tan)h?|atan2|exp|expm1|log|log1p|sqrt|pow|erf|hypot|"
    "fabs|fmin|fmax|fmod|floor|ceil|copysign|remainder"
)


def export_c(
    model: Any,
    path: StrPath,
    warmup: int | None = None,
    *,
    precision: str = "float64",
    data: Data | None = None,
    tolerance: float = 1e-3,
) -> Rounding | None:
    """Write `path`, which ends in .c, and a header beside it with the same stem.

    The stem, reduced to an identifier, begins every name, so several models link together.
    The state is set from exactly `warmup` past samples.

    With `precision="float32"` the code uses only `float`, and the result is its error against
    float64: on `data`, or else on steps across the training ranges. An error of more than
    `tolerance` of an output's standard deviation is refused.
    """
    model, source = as_model(model), Path(path)
    if source.suffix != ".c":
        raise InputError(f"cannot write {path}: the name of a C source file must end in .c")
    if precision not in ("float32", "float64"):
        raise InputError(f"the precision is 'float32' or 'float64', not {precision!r}")
    name, rows = identifier(source.stem), resolve_warmup([model], warmup)
    single = precision == "float32"
    steps = [flat_start(model, rows, single), *flat_steps(model, single)]
    functions, stack = c_functions(name, steps, single)
    real = "float" if single else "double"
    header, rounding = _header(model, name, rows, stack, real), None
    functions += _INTERFACE.format(name=name, real=real)
    if single:
        rounding = checked_rounding(model, header + functions, name, rows, data, tolerance)
        header = header.replace(" */", f"\n   {rounding} */", 1)
    # The source repeats the header, because not every file name can follow an #include.
    code = f"{header}\n{functions}"
    with write_atomically(source) as c_file, write_atomically(source.with_suffix(".h")) as h_file:
        c_file.write(code.encode())
        c_file.flush()
        h_file.write(header.encode())
    return rounding


def c_functions(name: str, steps: Sequence[Any], single: bool = False) -> tuple[str, list[int]]:
    """The source of `<name>_run_<step>` for each step, and the bytes of stack that each takes."""
    real = "float" if single else "double"
    generator = casadi.CodeGenerator(f"{name}_casadi", {"with_export": False, "casadi_real": real})
    callers, stack = [], []
    for step in steps:
        function = _renamed(step, f"{name}_casadi_{step.name()}")
        generator.add(function)
        sizes = _work_sizes(function)
        own = {"name": name, "step": step.name(), "size": step.nnz_out(0), "real": real}
        callers.append(_CALLER.format(**own, **sizes))
        stack.append(8 * sum(sizes.values()) - 4 * single * (sizes["w"] + sizes["out"]))
    code = generator.dump()
    return "".join([_in_floats(code) if single else code, *callers]), stack


def _in_floats(code: str) -> str:
    """CasADi leaves constants and functions in double, which a microcontroller only emulates."""

    def narrowed(number: re.Match[str]) -> str:
        with np.errstate(over="ignore"):
            value = np.float32(number[0])
        return "INFINITY" if np.isinf(value) else f"{np.format_float_scientific(value)}f"

    code = re.sub(r"(?<![\w.])(?:\d+\.\d*(?:e[+-]?\d+)?|\d+e[+-]?\d+)(?![\w.])", narrowed, code)
    return re.sub(rf"\b({_MATHS})\(", r"\1f(", code)


def _renamed(function: Any, name: str) -> Any:
    arguments = function.mx_in()
    return casadi.Function(name, arguments, function.call(arguments, True, False), {"cse": True})


def _work_sizes(function: Any) -> dict[str, int]:
    """C has no empty arrays, and every caller fills three arguments."""
    sizes = {
        "res": function.sz_res(),
        "iw": function.sz_iw(),
        "w": function.sz_w(),
        "out": function.nnz_out(0),
    }
    return {"arg": max(function.sz_arg(), 3)} | {key: max(n, 1) for key, n in sizes.items()}


def _header(model: AbstractModel, name: str, warmup: int, stack: Sequence[int], real: str) -> str:
    start, output, *advances = stack
    return _HEADER.format(
        name=name,
        real=real,
        NAME=name.upper(),
        states=len(state_units(model).names),
        inputs=len(model.inputs),
        outputs=len(model.outputs),
        warmup=warmup,
        sample_time=float(model.sample_time or 0),
        input_names=_string_list(model.inputs),
        output_names=_string_list(model.outputs),
        start_bytes=start,
        output_bytes=output,
        advance_bytes=sum(advances),
    )


def identifier(stem: str) -> str:
    words = re.findall("[A-Za-z0-9]+", stem)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _string_list(names: Sequence[str]) -> str:
    """String literals in which every byte that could mean anything to C is an octal escape."""
    escaped = (
        re.sub(rb"[^\w .()\[\]-]", lambda byte: b"\\%03o" % ord(byte[0]), raw).decode()
        for raw in (name.encode(errors="replace") for name in names)
    )
    return "{" + "".join(f'"{text}", ' for text in escaped) + "0}"
