"""A model as a Functional Mock-up Unit: FMI 2.0, for co-simulation."""

import hashlib
import io
import sys
import uuid
import warnings
import zipfile
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxsid.analysis.arguments import at_usual_step
from jaxsid.analysis.linearisation import linearise
from jaxsid.analysis.state_equations import state_vector
from jaxsid.core.atomic import StrPath, check_writable, write_atomically
from jaxsid.core.errors import InputError
from jaxsid.core.tables import printable
from jaxsid.export.c_code import c_functions, identifier
from jaxsid.export.compiler import NotCompiled, compiled
from jaxsid.export.functions import flat_steps
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.prediction import past_of
from jaxsid.records.data import Data

_PLATFORMS = {"win32": ("win", "dll"), "darwin": ("darwin", "dylib"), "linux": ("linux", "so")}
_CONSTANTS = """
#define GUID "{guid}"
#define STATES {states}
#define INPUTS {inputs}
#define OUTPUTS {outputs}
#define SAMPLE_TIME {sample_time!r}
#define MODEL_OUTPUT {name}_run_output
#define MODEL_ADVANCE {name}_run_advance
static const double first_state[STATES + 1] = {{{x}}}, first_inputs[INPUTS + 1] = {{{u}}};
"""


def export_fmu(
    model: Any, path: StrPath, u: Any = None, y: Any = None, *, history: Data | None = None
) -> None:
    """Write the model's free run as a co-simulation FMU, with its C source.

    It starts at rest at `linearise(model, u, y)`, or where a `history` ends, as `simulate` does.
    It holds a binary for this platform if there is a C compiler, and otherwise a warning says so.
    """
    model = at_usual_step(model)
    if Path(path).suffix != ".fmu":
        raise InputError(f"cannot write {path}: the name of an FMU must end in .fmu")
    check_writable(path)
    name = identifier(Path(path).stem)
    model, x, inputs = _start(model, u, y, history)
    code = c_functions(name, flat_steps(model)[:2])[0]
    description = _description(model, name, inputs)
    whole = code.encode() + ElementTree.tostring(description) + x.tobytes()
    guid = f"{{{uuid.UUID(bytes=hashlib.sha256(whole).digest()[:16])}}}"
    description.set("guid", guid)
    code += _CONSTANTS.format(
        name=name,
        guid=guid,
        states=len(x),
        inputs=len(inputs),
        outputs=len(model.outputs),
        sample_time=float(model.sample_time or 1),
        x=", ".join(map(repr, [*x.tolist(), 0])),
        u=", ".join(map(repr, [*inputs.tolist(), 0])),
    )
    source = code + files("jaxsid.export").joinpath("fmi2.c").read_text(encoding="utf-8")
    ElementTree.indent(description)
    xml = ElementTree.tostring(description, "UTF-8", xml_declaration=True)
    entries = {"modelDescription.xml": xml, f"sources/{name}.c": source, **_binary(name, source)}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for entry, contents in entries.items():
            # A bare ZipInfo has a fixed date, so that the same model gives the same file.
            info = zipfile.ZipInfo(entry)
            info.external_attr = 0o644 << 16
            archive.writestr(info, contents, zipfile.ZIP_DEFLATED)
    with write_atomically(path) as file:
        file.write(packed.getbuffer())


def _start(model: AbstractModel, u: Any, y: Any, history: Any) -> tuple[AbstractModel, Any, Any]:
    """The model to export, its first state, and the inputs' first values."""
    if history is None:
        try:
            point = linearise(model, u, y).sampled
        except InputError as error:
            raise InputError(f"{error}. An FMU may also start where a history ends") from error
        return model.undisturbed(), point.x, point.u
    if u is not None or y is not None:
        raise InputError("an FMU starts at an operating point or after a history, not both")
    past = past_of(model, history)
    x = state_vector(model, model.initial_state(*past))
    if not np.isfinite(x).all():
        raise InputError("the model diverges on this history")
    return model, x, past.u[-1] if len(past.u) else weighted_members(model)[0][0].scaling.u_offset


def _description(model: AbstractModel, name: str, start: np.ndarray) -> ElementTree.Element:
    """Value references count from 0 through the inputs and then the outputs."""
    add, signals = ElementTree.SubElement, model.inputs + model.outputs
    root = ElementTree.Element(
        "fmiModelDescription",
        generationTool="jaxsid",
        fmiVersion="2.0",
        modelName=name,
        description=printable(f"An identified model: {model.family}, {model.structure}"),
        variableNamingConvention="flat",
    )
    abilities = dict.fromkeys(
        (
            "canHandleVariableCommunicationStepSize",
            "canGetAndSetFMUstate",
            "canSerializeFMUstate",
            "canNotUseMemoryManagementFunctions",
        ),
        "true",
    )
    interface = add(root, "CoSimulation", {"modelIdentifier": name, **abilities})
    add(add(interface, "SourceFiles"), "File", name=f"{name}.c")
    units = {own: printable(unit) for own in signals if (unit := model.channels.units.get(own))}
    if units:
        definitions = add(root, "UnitDefinitions")
        for unit in dict.fromkeys(units.values()):
            add(definitions, "Unit", name=unit)
    tick = float(model.sample_time or 1)
    add(root, "DefaultExperiment", startTime="0", stopTime=repr(1000 * tick), stepSize=repr(tick))
    variables, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    outputs, first = add(structure, "Outputs"), add(structure, "InitialUnknowns")
    taps = [member.regressors.u for member, _ in weighted_members(model)]
    direct = " ".join(map(str, sorted({c + 1 for own in taps for c in own.channel[own.lag == 0]})))
    for index, signal in enumerate(signals):
        causality = "input" if index < len(start) else "output"
        variable = add(variables, "ScalarVariable", name=printable(signal), causality=causality)
        variable.set("valueReference", str(index))
        if model.info.ranges:
            low, high = model.info.ranges[index]
            variable.set("description", f"Fitted from {low:g} to {high:g}")
        real = add(variable, "Real", {"unit": units[signal]} if signal in units else {})
        if index < len(start):
            real.set("start", repr(float(start[index])))
            continue
        for unknowns in (outputs, first):
            add(unknowns, "Unknown", index=str(index + 1), dependencies=direct)
    return root


def _binary(name: str, source: str) -> dict[str, bytes]:
    """The archive's entry for the compiled source, or none, with a warning."""
    system, suffix = _PLATFORMS.get(sys.platform, (sys.platform, "so"))
    folder = f"binaries/{system}{64 if sys.maxsize > 2**32 else 32}"
    options = "-shared", "-fPIC", "-fvisibility=hidden"
    try:
        with compiled(source, f"{name}.{suffix}", *options) as made:
            return {f"{folder}/{made.name}": made.read_bytes()}
    except NotCompiled as why:
        message = f"{why}, so the FMU holds only its source, which its importer must compile"
        warnings.warn(message, stacklevel=3)
        return {}
