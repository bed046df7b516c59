from types import SimpleNamespace

import numpy as np
import pytest

import jaxsid
from jaxsid.cli import run


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    # A report's bands take a fit of their own, which tests/report covers.
    monkeypatch.setattr("jaxsid.report.review._MOST_PROPAGATED", 0)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return call


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """A noisy polynomial plant's log, and a saved set of a linear and a polynomial model of it."""
    folder = tmp_path_factory.mktemp("plant")
    data = jaxsid.systems.example("polynomial", samples=300, noise=0.01)
    table = np.column_stack([data.u, data.y])
    np.savetxt(folder / "log.csv", table, delimiter=",", header="u,y", comments="")
    lags = jaxsid.Lags(na=2, nb=2)
    fits = jaxsid.fit_arx(data, lags), jaxsid.fit_polynomial(data, lags, degree=2, terms=5)
    members = tuple(jaxsid.calibrate(fit.with_info(warmup=10), data) for fit in fits)
    front = jaxsid.ParetoSet(members, {"size": np.array([4, 5])}, np.array([0.2, 0.02]), 1)
    jaxsid.save(front, folder / "plant.jaxsid")
    return SimpleNamespace(
        data=data, front=front, log=folder / "log.csv", model=folder / "plant.jaxsid"
    )
