"""A model in a sentence."""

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
}


def in_words(model: AbstractModel) -> str:
    """What kind of model it is and how large, such as "a linear ARX model with 5 parameters"."""
    size = f"{model.parameter_count:,} parameter{'s' * (model.parameter_count != 1)}"
    if isinstance(model, Ensemble):
        return f"the mean of {model.structure.replace(' + ', ' and ')} models, with {size} in all"
    kind = _KINDS.get(model.family, f"a model of the family {model.family!r}")
    if isinstance(model, Model) and isinstance(model.cell, Process) and model.cell.gain.size == 1:
        path = ProcessPath.of(model, 0, 0)
        named = ", ".join(f"{k} {v:.3g}" for k, v in path.named(path.ratio > 0.25).items())
        return f"{kind}{' that integrates' * path.integrates}, with {named}"
    brief = len(model.structure) <= _LONGEST_STRUCTURE
    return f"{kind} with {size}" + f" ({model.structure})" * brief
