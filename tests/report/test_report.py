import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import jaxsid
from jaxsid import Data, InputError, write_report
from jaxsid.model.quantities import ProcessPath
from jaxsid.report.process_steps import step_of
from tests.analysis.models import first_order, first_order_record, mimo_model, mimo_record

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        for name, value in attrs:
            if name in ("src", "srcset", "href"):
                svg = base64.b64decode(
                    value.removeprefix("data:image/svg+xml;base64,"), validate=True
                )
                self.pictures.append("".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


def test_a_set_is_reported_verdict_first_with_names_as_text(tmp_path):
    names = {"inputs": ["<script>_u $"], "outputs": [r"_温度 $\oops{$ <b>"]}
    records = [first_order_record(0.5, 400, seed, noise=0.1) for seed in range(3)]
    training, held_out, fresh = (Data(u=data.u, y=data.y, **names) for data in records)
    model = jaxsid.calibrate(jaxsid.fit_arx(training, jaxsid.Lags(1, 1)), held_out)
    front = jaxsid.ParetoSet((model,), {"parameters": np.array([3])}, np.array([0.1]), 0)
    write_report(front, fresh, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    order = [
        "follows these records closely",
        "Fit\n",
        "Gains, lags and dead times",
        "What the records show",
        "Size against",
        jaxsid.equation(model),
    ]
    places = [page.text.index(part) for part in order]
    assert places == sorted(places)
    assert f"a fit of {jaxsid.score(model, fresh).fit[0]:.1f}%" in page.text
    assert "no pattern" in page.text and re.search(
        r"90% intervals hold (8[5-9]|9[0-5])%", page.text
    )
    assert not page.tags & {"script", "b", "link"}
    for (name,) in names.values():
        assert name in page.text


def test_a_long_record_with_no_input_makes_a_small_page(tmp_path):
    data = Data(y=first_order_record(0.99, 100_000, 0).y)
    write_report(jaxsid.fit_arx(data, jaxsid.Lags(1)), data, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 500_000
    assert "One sample ahead" in Page(tmp_path / "report.html").text


@pytest.mark.parametrize(("horizon", "words"), [(3, "3 samples ahead"), ("free", "One sample")])
def test_a_forecasting_set_is_judged_at_its_horizon_unless_that_is_free(tmp_path, horizon, words):
    data = Data(y=first_order_record(0.9, 200, 0).y)
    members = (jaxsid.fit_arx(data, jaxsid.Lags(1)),)
    front = jaxsid.ParetoSet(members, {"size": np.array([2])}, np.array([0.5]), 0, horizon)
    write_report(front, data, tmp_path / "report.html")
    assert words in Page(tmp_path / "report.html").text


def test_a_diverging_model_still_gets_its_page(tmp_path):
    write_report(first_order(3.0), first_order_record(0.5, 1000, 0), tmp_path / "report.html")
    assert "Do not use this model" in Page(tmp_path / "report.html").text


def test_a_large_ensemble_on_several_records_with_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsid.report.review._MOST_PROPAGATED", 10)
    data = mimo_record(2).merge(mimo_record(3))
    data.y[0][200:220, 0], data.u[1][300, 1], data.u[1][400, 0] = np.nan, np.nan, 9e3
    model = jaxsid.calibrate(mimo_model("ensemble"), mimo_record(1))
    write_report(model, data, tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "in 2 records" in text and "outside the values" in text and "flow → pressure" in text
    assert "where the records say that a step ends" in text


def test_inputs_and_bad_samples_are_drawn_on_the_logs_own_clock(tmp_path):
    model = jaxsid.fit_process(jaxsid.systems.example("heater"))
    fresh = jaxsid.systems.example("heater", 700, key=1)
    fresh.y[300] = -9999
    time = pd.date_range("2024-03-04 23:30", periods=700, freq="5s")
    log = jaxsid.read(
        pd.DataFrame({"time": time, "valve": fresh.u, "temperature": fresh.y}), like=model
    )
    assert write_report(model, log, tmp_path / "report.html").grade == "good"
    page, gain = Page(tmp_path / "report.html"), jaxsid.parameters(model)["gain"]
    assert page.text.index("Output: temperature [°C]") < page.text.index("Input: valve [%]")
    assert "× bad sample" in page.text and "error code -9999" in page.text
    assert f"{gain.value:.3g} ±\u00a0{1.645 * gain.error:.2g}" in page.text
    assert all("00:00" in each and "2024-03-05" in each for each in page.pictures[:4])


def test_a_physical_model_on_uneven_samples(tmp_path):
    time = 500 + np.random.default_rng(0).uniform(0.5, 1.5, 60).cumsum()
    data = Data(u=np.ones(60), y=1 - np.exp(-(time - time[0]) / 10), time=time)
    model = jaxsid.ode(
        data,
        lambda x, u, p: (u - x) / p["lag"],
        output=lambda x, u, p: x,
        state=[0.0],
        parameters={"lag": 10.0},
    )
    model = model.with_time_step()
    assert "a fit of 100.0%" in repr(write_report(model, data, tmp_path / "report.html"))
    assert "540" in Page(tmp_path / "report.html").pictures[0]


@pytest.mark.parametrize("integrates", [False, True])
@pytest.mark.parametrize(("lag", "ratio"), [(3, 0), (3, 0.1), (3, 0.25), (1, 4)])
def test_steps_in_closed_form_agree_with_scipy(lag, ratio, integrates):
    time, zero = np.arange(0, 20, 0.5), -0.7 * bool(ratio)
    denominator = np.trim_zeros([lag**2 * ratio, lag, 1], "f") + [0] * integrates
    expected = signal.step((np.trim_zeros([2 * zero, 2], "f"), denominator), T=time)[1]
    found = step_of(ProcessPath(2, lag, ratio, zero, 1.5, integrates), time)
    np.testing.assert_allclose(found, np.r_[0, 0, 0, expected[:-3]], atol=1e-5)


def test_a_failure_leaves_the_old_page(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(InputError, match="inputs"):
        write_report(first_order(0.5), Data(y=np.zeros(50)), path)
    assert path.read_text() == "old"
