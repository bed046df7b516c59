"""Direct fits of records whose outputs are missing at many rows."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, score

ROWS = np.arange(2400)
MASKS = {
    "scattered": np.random.default_rng(5).random(len(ROWS)) < 0.5,
    "every sixth": ROWS % 6 == 0,
    "lab values": ROWS % 30 > 0,
}
FITS = {
    "arx": lambda data: jaxsid.fit_arx(data, Lags(na=6, nb=6)),
    "orders": lambda data: jaxsid.fit_arx(plant(0), jaxsid.search_arx_orders(data).best),
    "polynomial": lambda data: jaxsid.fit_polynomial(data, Lags(na=6, nb=2), degree=2),
    "subspace": lambda data: jaxsid.state_space(data, order=2, hidden=0),
    "mlp": lambda data: jaxsid.train(jaxsid.mlp(data, Lags(na=1, nb=1), hidden=2), data),
}


def plant(seed, missing=False, hold=13, pole=0.93):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(40, 60, len(ROWS)), hold)[: len(ROWS)]
    y = 300 + lfilter([0, 3 * (1 - pole)], [1, -pole], u - 50) + 0.05 * rng.normal(size=len(ROWS))
    return Data(u=u, y=np.where(missing, np.nan, y))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("fit", FITS)
def test_a_right_model_or_a_refusal_that_counts_the_samples(fit, mask):
    data = plant(0, MASKS[mask])
    if mask == "lab values" and fit in ("orders", "polynomial"):
        with pytest.raises(InputError, match="measured in 80 of 2,400"):
            FITS[fit](data)
    else:
        assert score(FITS[fit](data), plant(1)).fit > 95


def test_samples_that_only_ever_see_the_plant_settled_are_refused():
    data = plant(0, MASKS["lab values"], hold=15, pole=0.5)
    for fit in ("arx", "subspace", "mlp"):
        with pytest.raises(InputError, match="does not show what it does between"):
            FITS[fit](data)
