from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jaxsid.readers.reading import read


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    """A known record of a valve that moves at random minutes, and ways to write and check it."""
    path = tmp_path_factory.mktemp("logs") / "log.csv"

    def record(seed=0, rows=60, start="2024-03-14 23:30"):
        rng = np.random.default_rng(seed)
        moves = np.r_[True, rng.random(rows - 1) < 0.2]
        valve = rng.uniform(40, 60, rows).round(2)[np.maximum.accumulate(moves * np.arange(rows))]
        time = pd.date_range(start, periods=rows, freq="min")
        return pd.DataFrame(
            {"time": time, "valve": valve, "level": rng.uniform(1, 9, rows).round(4)}
        )

    def through_csv(table, sep=",", **options):
        if isinstance(table, str):
            path.write_text(table, encoding="utf-8")
        else:
            table.to_csv(path, index=False, sep=sep)
        return read(path, **{"inputs": "valve", "outputs": "level"} | options)

    def check(data, table, step=60):
        assert len(data.records) == 1
        assert (data.sample_time or 0) == pytest.approx(step or 0, rel=1e-6)
        np.testing.assert_array_equal(np.hstack(data.records[0]), table[["valve", "level"]])

    return SimpleNamespace(record=record, read=through_csv, check=check)
