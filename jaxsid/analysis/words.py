"""Models, counts and lists as they stand in a sentence."""

from collections.abc import Sequence

from jaxsid.cells.process import Process
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.quantities import ProcessPath
from jaxsid.model.single import Model

_LONGEST_STRUCTURE = 60
_KINDS = {
    "arx": "a linear ARX model",
    "transfer": "a linear transfer function",
    "process": "a linear process model",
    "polynomial": "a polynomial in past samples",
    "rbf": "a radial basis function network",
    "mlp": "a neural network on past samples",
    "rmlp": "a recurrent neural network",
    "ode": "a set of differential equations",
    "state-space": "a state-space model",
    "modal": "a state-space model in modal form",
}


def in_words(model: AbstractModel) -> str:
    """What kind of model it is and how large, such as "a linear ARX model with 5 parameters"."""
    size = counted(model.parameter_count, "parameter")
    if isinstance(model, Ensemble):
        return f"the mean of {model.structure.replace(' + ', ' and ')} models, with {size} in all"
    kind = _KINDS.get(model.family, f"a model of the family {model.family!r}")
    if isinstance(model, Model) and isinstance(model.cell, Process) and model.cell.gain.size == 1:
        path = ProcessPath.of(model, 0, 0)
        named = ", ".join(f"{k} {v:.3g}" for k, v in path.named(path.ratio > 0.25).items())
        return f"{kind}{' that integrates' * path.integrates}, with {named}"
    brief = len(model.structure) <= _LONGEST_STRUCTURE
    return f"{kind} with {size}" + f" ({model.structure})" * brief


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Such as "a, b and c" or, past `most`, "a, b and 5 more"."""
    if most and len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
