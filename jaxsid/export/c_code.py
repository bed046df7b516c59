"""A model as one C99 source file and its header."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxsid.analysis.state_equations import state_units
from jaxsid.core.atomic import StrPath, write_atomically
from jaxsid.core.errors import InputError
from jaxsid.export.functions import flat_functions
from jaxsid.export.tensors import casadi
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import resolve_warmup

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
void {name}_initial_state(double *state, const double *u_past, const double *y_past);

/* Predict this sample's outputs y. Work arrays take {output_bytes} bytes of stack. */
void {name}_output(const double *state, const double *u, double *y);

/* Move the state to the next sample. Where the measurement y is NULL, or an entry of it is NaN,
   the model feeds back its own prediction. Work arrays take {advance_bytes} bytes of stack. */
void {name}_advance(double *state, const double *u, const double *y);

#ifdef __cplusplus
}}
#endif

#endif
"""

_CALLER = """
static void {name}_run_{step}(const double *a, const double *b, const double *c, double *result) {{
  const double *arg[{arg}];
  double *res[{res}], w[{w}], out[{out}];
  casadi_int iw[{iw}], i;
  arg[0] = a; arg[1] = b; arg[2] = c; res[0] = out;
  {name}_casadi_{step}(arg, res, iw, w, 0);
  for (i = 0; i < {size}; ++i) result[i] = out[i];
}}
"""

_INTERFACE = """
void {name}_initial_state(double *state, const double *u_past, const double *y_past) {{
  {name}_run_initial_state(u_past, y_past, 0, state);
}}

void {name}_output(const double *state, const double *u, double *y) {{
  {name}_run_output(state, u, 0, y);
}}

void {name}_advance(double *state, const double *u, const double *y) {{
  if (y) {name}_run_advance_measured(state, u, y, state);
  else {name}_run_advance(state, u, 0, state);
}}
"""


def export_c(model: Any, path: StrPath, warmup: int | None = None) -> None:
    """Write `path`, which ends in .c, and a header beside it with the same stem.

    The stem, reduced to an identifier, begins every name, so several models link together.
    The state is set from exactly `warmup` past samples.
    """
    model, source = as_model(model), Path(path)
    if source.suffix != ".c":
        raise InputError(f"cannot write {path}: the name of a C source file must end in .c")
    name = _identifier(source.stem)
    steps = flat_functions(model, warmup)
    functions = [_renamed(step, f"{name}_casadi_{step.name()}") for step in steps]
    work = [_work_sizes(function) for function in functions]
    header = _header(model, name, resolve_warmup([model], warmup), work)
    generator = casadi.CodeGenerator(f"{name}_casadi", {"with_export": False})
    for function in functions:
        generator.add(function)
    callers = [
        _CALLER.format(name=name, step=step.name(), size=step.nnz_out(0), **sizes)
        for step, sizes in zip(steps, work, strict=True)
    ]
    # The source repeats the header, because not every file name can follow an #include.
    code = "".join([header, "\n", generator.dump(), *callers, _INTERFACE.format(name=name)])
    with write_atomically(source) as c_file, write_atomically(source.with_suffix(".h")) as h_file:
        c_file.write(code.encode())
        c_file.flush()
        h_file.write(header.encode())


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


def _header(model: AbstractModel, name: str, warmup: int, work: Sequence[dict[str, int]]) -> str:
    start, output, *advances = (8 * sum(sizes.values()) for sizes in work)
    return _HEADER.format(
        name=name,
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


def _identifier(stem: str) -> str:
    words = re.findall("[A-Za-z0-9]+", stem)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _string_list(names: Sequence[str]) -> str:
    """String literals in which every byte that could mean anything to C is an octal escape."""
    escaped = (
        re.sub(rb"[^\w .()\[\]-]", lambda byte: b"\\%03o" % ord(byte[0]), raw).decode()
        for raw in (name.encode(errors="replace") for name in names)
    )
    return "{" + "".join(f'"{text}", ' for text in escaped) + "0}"
