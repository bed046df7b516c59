"""Jobs on a mesh, as a program that prints JSON: `python -m tests.mesh_jobs [PORT PROCESS]`."""

import json
import sys

import jax
import numpy as np
import optax

import jaxsid
from jaxsid import evolve
from tests import oracles
from tests.handmade import linear


def results(mesh):
    u, y = oracles.first_order_plant(200, 0, noise=0.2)
    data, lags = jaxsid.Data(u=u, y=y), jaxsid.Lags(na=1, nb=1)
    starts = [linear([a, 0.5], lags) for a in (0.1, 0.3, 0.5)]
    found = [jaxsid.fit_arx(data, lags, mesh=mesh).cell.weights]
    for optimiser in (None, optax.adam(0.01)):
        trained = jaxsid.train_each(starts, data, iterations=3, optimiser=optimiser, mesh=mesh)
        found.append([model.cell.weights for model in trained])
    curved = jaxsid.Data(u=u, y=np.tanh(y))
    front = jaxsid.identify(curved, families=["mlp"], lags=lags, effort="quick", mesh=mesh)
    found.append(front.errors)
    search = evolve.NSGA2(lambda key, x, _: (x[0], 1 - x[0] + x[1]), bounds=(0, 1))
    state = evolve.init(jax.random.key(0), np.random.default_rng(0).random((8, 2), np.float32))
    return [*found, np.asarray(evolve.run(search, state, 3, mesh=mesh)[1])]


if __name__ == "__main__":
    processes = 2 if sys.argv[1:] else 1
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4 // processes)
    if processes > 1:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            address,
            processes,
            int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            initialization_timeout=60,
        )
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("devices",))
    assert mesh.size == 4
    print(json.dumps([np.asarray(each).tolist() for each in results(mesh)]))
