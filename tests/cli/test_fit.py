import inspect
import io
import os
import re
import shlex
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxsid
from jaxsid.search.identify import identify


@pytest.fixture
def searches(monkeypatch, plant):
    """The calls that reach `identify`, which is replaced by one that answers at once."""
    calls = []

    def at_once(data, **options):
        calls.append((data, options))
        for done in range(3):
            options["progress"]("[bold]screening", done, 2)
        warnings.warn("look at\nthis", jaxsid.DataWarning, stacklevel=1)
        return plant.front

    monkeypatch.setitem(vars(jaxsid), "identify", at_once)
    return calls


def test_rbf_from_a_file_to_a_saved_set(cli, plant):
    options = "--family rbf --effort quick --na 2 --nb 2 --warmup 5 --out set.jaxsid"
    printed = cli("fit", plant.log, *options.split())
    front = jaxsid.load("set.jaxsid")
    assert "<- best" in printed.out and repr(front.best) in printed.out
    assert "Saved to set.jaxsid" in printed.err
    assert front.best.warmup <= 5 and jaxsid.score(front, plant.data).fit > 90


def test_rbf_with_an_option_that_only_identify_has_goes_there(cli, searches):
    cli("fit", "--example", "linear", "--family", "rbf", "--max-parameters=30")
    ((_, given),) = searches
    assert given["families"] == ["rbf"] and given["max_parameters"] == 30


def test_no_options_means_identifys_defaults(cli, searches):
    printed = cli("fit", "--example", "narendra")
    ((data, options),) = searches
    assert (data.y == jaxsid.systems.example("narendra").y).all()
    given = {name: value for name, value in options.items() if value is not None}
    assert given.pop("progress") and given == {
        name: inspect.signature(identify).parameters[name].default
        for name in ("effort", "horizon", "key", "repair", "rails")
    }
    assert printed.err.splitlines()[3:] == [
        "[bold]screening...",
        r"warning: look at\nthis",
        "Nothing was saved; --out MODEL keeps the set.",
    ]
    assert "<- best" in printed.out and "y(t) = " in printed.out and os.listdir() == []


def test_a_fit_ends_with_its_conclusion_and_a_command_that_works(cli, plant, searches):
    Path("plant.jaxsid").write_text("from an earlier run")
    *lines, command = cli("fit", plant.log).out.splitlines()
    ending = " ".join(lines[-6:])
    assert "a polynomial in past samples with 5 parameters" in ending
    assert "free-run fit is 98.0%, where the simplest model's is 80.0%" in ending
    allowed = float(re.findall(r"Noise allows about ([\d.]+)%", ending)[0])
    assert allowed == pytest.approx(100 * (1 - 0.01 / plant.data.y.std()), abs=0.3)
    printed = cli(*shlex.split(command)[1:])
    assert "Wrote plant.html. The model" in printed.err and "jaxsid report plant-2" in printed.out
    assert "fitted to these same rows" in Path("plant.html").read_text(encoding="utf-8")
    assert len(jaxsid.load("plant-2.jaxsid")) == 2


def test_the_sample_time_has_its_unit_if_the_log_gives_one(cli, searches):
    rows = [f"{500 * t},{t % 3},{t % 7}" for t in range(30)]
    Path("log.csv").write_text("\n".join(["time [ms],u,y", *rows]))
    assert "sample time 0.5 s;" in cli("fit", "log.csv").err


def test_every_option_reaches_the_search(cli, searches):
    rows = [f"{t / 2};{t % 3},5;{t % 5};{'n/a' if t == 4 else t % 7}" for t in range(30)]
    for name in ("a.csv", "b.csv", "held.csv"):
        text = "\n".join(["time;valve;flow, in;level", *rows])
        Path(name).write_text(text.replace(".", ","))
    options = (
        "--outputs level --family arx,mlp --family RBF --effort quick --horizon 20 --warmup 9 "
        "--validation held.csv --seed 3 --na 2 --nb 1,0 --nk 4 --max-parameters 50 --no-direct "
        "--checkpoint state --out set --no-repair --no-rails"
    )
    printed = cli("fit", "a.csv", "b.csv", "--inputs", 'valve,\n "flow, in"', *options.split())
    assert printed.err.splitlines()[:3] == [
        "Inputs: valve, flow, in",
        "Outputs: level",
        "60 samples in 2 records, sample time 0.5; 2 missing",
    ]
    ((_, given),) = searches
    assert len(given.pop("validation")) == 30 and given.pop("progress")
    assert given == {
        "families": ["arx", "mlp", "rbf"],
        "lags": jaxsid.Lags(na=2, nb=[1, 0], nk=4),
        "checkpoint": Path("state"),
        **dict(repair=False, rails=False),
        **dict(effort="quick", horizon=20, warmup=9, key=3, max_parameters=50, direct=False),
    }


def test_a_long_set_is_cut_to_the_members_that_gain(cli, plant, monkeypatch):
    errors = np.r_[3, 2, 2.5, 1, np.full(36, 1.5)]
    front = jaxsid.ParetoSet((plant.front[0],) * 40, {"size": np.arange(40) // 2}, errors, 7)
    monkeypatch.setitem(vars(jaxsid), "identify", lambda data, **options: front)
    lines = cli("fit", "--example", "linear", "--out", "set").out.splitlines()
    assert [int(line.split()[0]) for line in lines if "  arx  " in line] == [1, 3, 7]
    assert repr(front.table()) in cli("show", "set").out


def test_a_terminal_gets_a_bar(cli, searches, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    cli("fit", "--example", "linear")
    assert "[bold]screening" in screen.getvalue() and "100%" in screen.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--example dead-time"),
        ("absent.csv", "absent.csv"),
        ("log.csv --example narendra", "takes the place of files"),
        ("--example none", "narendra"),
        ("log.csv --inputs valve", "'valve'"),
        ("log.csv --family tree", "state-space"),
        ("log.csv --horizon 0", "--horizon"),
        ("log.csv --nk 3", "--na and --nb"),
        ("log.csv --na 2 --nb two", "--nb"),
        ("log.csv --out ./log.csv", "overwrite the input"),
        ("log.csv --validation old", "overwrite the input"),
        ("log.csv --checkpoint log.csv", "overwrite the input"),
        ("log.csv --out new --checkpoint ./new", "different files"),
        ("log.csv --report log.csv", "overwrite the input"),
        ("log.csv --report old", "different files"),
        ("log.csv --out new --report old", "is not a report"),
        ("log.csv --out nowhere/set", "no folder"),
        ("log.csv --family rbf --na 400 --nb 1", "too few rows"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, plant, searches, arguments, message):
    Path("log.csv").write_bytes(plant.log.read_bytes())
    Path("old").write_bytes(plant.model.read_bytes())
    printed = cli("fit", "--out", "old", *arguments.split(), status=2)
    last = printed.err.splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert not printed.out and not searches and sorted(os.listdir()) == ["log.csv", "old"]
    assert Path("old").read_bytes() == plant.model.read_bytes()
    assert Path("log.csv").read_bytes() == plant.log.read_bytes()
