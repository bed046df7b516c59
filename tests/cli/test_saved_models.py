import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxsid
from jaxsid.cells.linear import Linear
from jaxsid.model.info import Info


def written(path="out.csv"):
    return pd.read_csv(path)


def first_order(pole, output="y"):
    """y(t) = pole * y(t-1) + u(t-1), saved with a warm-up of 3."""
    channels = jaxsid.Data(u=[0], y=[0], inputs=["u"], outputs=[output]).channels
    cell, lags = Linear(np.array([[pole, 1.0]]), np.zeros(1)), jaxsid.Lags(na=1, nb=1)
    jaxsid.save(jaxsid.Model(cell, lags, info=Info(channels, warmup=3)), "first.jaxsid")
    return "first.jaxsid"


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("y,u 2,1 4,0 0,2 6,0 2,1 8,0", "--warmup 1", [2, 2, 1, 2.5, 1.25, 1.625]),
        ("y,u 2,1 4,0 0,2 6,0 2,1 8,0", "--warmup 1 --horizon 2", [2, 2, 1, 3, 1, 2.5]),
        ("y,u 2,1 4,0 0,2 6,0 2,1 8,0", "", [2, 4, 0, 2, 1, 1.5]),
        ("y,u 2,1 ,0 ,2 ,0 ,1 ,0", "", [2, 2, 1, 2.5, 1.25, 1.625]),
        ("u 0 2 0 1 0", "--history past.csv", [2, 1, 2.5, 1.25, 1.625]),
        ("y,u ,1 ,0 ,2 ,0", "--history zeros", [0, 1, 0.5, 2.25]),
    ],
)
def test_predict_starts_from_first_rows_or_a_history(cli, rows, options, expected):
    Path("in.csv").write_text(rows.replace(" ", "\n"))
    Path("past.csv").write_text("u,y\n7,9\n1,2\n")
    cli("predict", first_order(0.5), "in.csv", "--out", "out.csv", *options.split())
    assert written().to_dict("list") == {"y": expected}


def test_predict_matches_columns_by_name_across_a_gap_in_time(cli):
    data = jaxsid.systems.example("mimo", samples=60)
    model = jaxsid.fit_arx(data, jaxsid.Lags(na=1, nb=1))
    jaxsid.save(model, "mimo.jaxsid")
    frame = pd.DataFrame(np.hstack([data.u, data.y]), columns=data.inputs + data.outputs)
    frame["time"] = 2.0 * np.r_[:30, 100:130]
    frame.iloc[:, ::-1].to_csv("in.csv", index=False)
    cli("predict", "mimo.jaxsid", "in.csv", "--out", "out.csv")
    assert list(written()) == ["temperature", "pressure"]
    expected = [jaxsid.predict(model, part) for part in (data[:30], data[30:])]
    np.testing.assert_allclose(written(), np.vstack(expected))


def test_predict_adds_intervals(cli, plant):
    cli("predict", plant.model, plant.log, "--interval", 0.9, "--member", 0, "--out", "out.csv")
    assert list(written()) == ["y", "y_lower", "y_upper"]
    np.testing.assert_allclose(written().T, jaxsid.predict_interval(plant.front[0], plant.data))
    cli("predict", plant.model, plant.log, "--interval=0.5", "--history=zeros", "--out=out.csv")
    expected = jaxsid.simulate_interval(plant.front, plant.data.u, "zeros", 0.5)
    np.testing.assert_allclose(written().T, expected)


def test_score_prints_a_table_or_json(cli, plant):
    expected = jaxsid.score(plant.front, plant.data, horizon=1, warmup=20)
    arguments = "score", plant.model, plant.log, "--horizon", 1, "--warmup", 20
    assert cli(*arguments).out == f"{expected!r}\n"
    scores = json.loads(cli(*arguments, plant.log, "--json").out)
    assert (scores["horizon"], scores["warmup"], scores["diverged"]) == (1, 20, None)
    assert scores["outputs"]["y"]["rmse"] == pytest.approx(expected.rmse[0])
    assert scores["outputs"]["y"]["samples"] == 560


def test_divergence_is_valid_json_and_one_warning(cli, plant):
    model = first_order(1e100)
    scores = json.loads(cli("score", model, plant.log, "--json").out, parse_constant=pytest.fail)
    assert scores["diverged"] == {"record": 0, "sample": 6}
    assert scores["outputs"]["y"]["rmse"] is None
    notes = cli("predict", model, plant.log, "--out", "out.csv").err.splitlines()
    assert notes[0].startswith("warning: the run diverged at sample 6")


def test_show_prints_the_set_the_model_and_its_terms(cli, plant):
    best, shown = plant.front.best, cli("show", plant.model).out
    for part in (plant.front, best, jaxsid.equation(best), jaxsid.error_reduction(best)):
        assert str(part) in shown
    linear = plant.front[0]
    assert cli("show", plant.model, "--member", 0).out == f"{linear}\n\n{jaxsid.equation(linear)}\n"


def test_names_stay_text(cli):
    shown = cli("show", first_order(0.5, "[/red]:smile:\x1b[2J\x07")).out
    assert shown.count(r"[/red]:smile:\x1b[2J\x07") == 3 and "\x1b" not in shown


def test_report_prints_only_the_checks_that_count_against_the_model(cli, plant):
    printed = cli("report", plant.model, plant.log, "--member", 0, "--out", "page.html").err
    assert "Rows (fair): The model was fitted to these same rows" in printed
    assert "(good)" not in printed and "(note)" not in printed
    assert "Model of y" in Path("page.html").read_text(encoding="utf-8")


def test_export_writes_c_and_casadi(cli, plant):
    pytest.importorskip("casadi")
    assert "plant.h" in cli("export", plant.model, "--to", "c", "--out", "plant.c").err
    cli("export", plant.model, "--to", "casadi", "--member", 0, "--out", "plant.casadi")
    assert {"plant.c", "plant.h", "plant.casadi"} <= {path.name for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show absent", "No such file"),
        ("show plan.csv", "not a jaxsid model file"),
        ("show cut", "truncated"),
        ("show set --member 2", "members 0 to 1"),
        ("show first.jaxsid --member 0", "one model"),
        ("score set plan.csv", "--outputs"),
        ("score set log.csv --warmup 1", "needs 2 samples"),
        ("predict set plan.csv --out old", "--history zeros"),
        ("predict set short.csv --out old", "first 2 rows (there are 1)"),
        ("predict set plan.csv --history zeros --horizon 1 --out old", "--horizon"),
        ("predict set plan.csv --history old --out old", "overwrite the input"),
        ("predict set log.csv --interval 90 --out old", "between 0 and 1"),
        ("predict set log.csv --out set", "overwrite the input"),
        ("report set log.csv --out log.csv", "overwrite the input"),
        ("export . --to c", "cannot"),
        ("export set --to c --out .", "names a folder"),
        ("export set --to c --out set", "overwrite the input"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, plant, arguments, message):
    first_order(0.5)
    saved = plant.model.read_bytes()
    files = {"set": saved, "cut": saved[:-30], "log.csv": plant.log.read_bytes(), "old": b'"y"'}
    files |= {"plan.csv": b"u\n1\n0\n1\n", "short.csv": b"u,y\n1,1\n0,\n1,\n0,\n"}
    for name, contents in files.items():
        Path(name).write_bytes(contents)
    printed = cli(*arguments.split(), status=2)
    (line,) = printed.err.splitlines()
    assert line.startswith("error: ") and message in line and not printed.out
    assert all(Path(name).read_bytes() == contents for name, contents in files.items())
