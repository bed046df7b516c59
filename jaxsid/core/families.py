"""The built-in model families. This module loads no JAX, so `--help` can list them."""

# Each name, and the module of `jaxsid.fit` whose `FAMILIES` it stands for. Of two models
# with a disturbance the earlier is preferred, and `transfer` is offered only where it wins.
FAMILIES = {
    "transfer": "transfer.family",
    "process": "process.family",
    "arx": "arx",
    "polynomial": "polynomial",
    "rbf": "rbf.greedy",
    "mlp": "mlp",
    "rmlp": "rmlp",
    "state-space": "state_space",
    "modal": "modal",
}
# Names for several families at once.
GROUPS = "linear", "all"
