import numpy as np
import pytest

import jaxsid
from jaxsid.records.fingerprint import fingerprint, share_known


@pytest.mark.parametrize(
    ("rows", "share"), [(np.s_[:3000], 1), (np.s_[500:900], 1), (np.s_[:], 0.5), (np.s_[3000:], 0)]
)
def test_the_share_of_known_rows(rows, share):
    signal = np.random.default_rng(0).normal(size=6000)
    assert share_known(fingerprint(signal[:3000]), signal[rows]) == pytest.approx(share, abs=0.12)


def test_a_coarse_sensor_is_not_recognised_on_another_day():
    first, second = np.round(np.random.default_rng(1).normal(0, 0.05, (2, 20_000)).cumsum(1) % 3)
    assert share_known(fingerprint(first), second) == 0


def test_a_model_keeps_it_through_a_file_and_an_ensemble(tmp_path):
    records = [jaxsid.systems.example("linear", 300, key) for key in range(3)]
    fits = [jaxsid.fit_arx(data, jaxsid.Lags(2, 2)) for data in records[:2]]
    jaxsid.save(jaxsid.Ensemble(fits), tmp_path / "model")
    known = jaxsid.load(tmp_path / "model").info.fingerprint
    assert [round(share_known(known, data.y), 1) for data in records] == [1, 1, 0]
