import jax.numpy as jnp
import numpy as np
import pytest

import jaxsid


@pytest.mark.parametrize("arrays", [np, jnp])
def test_running_out_of_memory_is_one_message(cli, plant, monkeypatch, arrays):
    # No address space holds this, so the allocation fails at once.
    monkeypatch.setattr(jaxsid, "score", lambda *_: np.asarray(arrays.ones((2**28, 2**28))))
    printed = cli("score", plant.model, plant.log, status=1)
    assert printed.err.splitlines()[-1].startswith("error: out of memory") and not printed.out


def test_other_faults_are_not_taken_for_a_lack_of_memory(cli, plant, monkeypatch):
    monkeypatch.setattr(jaxsid, "score", lambda *_: int("a fault"))
    with pytest.raises(ValueError, match="a fault"):
        cli("score", plant.model, plant.log)
