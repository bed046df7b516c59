import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxsid
from jaxsid import Data, InputError, plot
from tests.analysis.models import first_order, first_order_record, mimo_front, mimo_record


def own_axes():
    return Figure().subplots()


def test_every_picture_makes_its_axes_or_draws_on_the_callers():
    pyplot.switch_backend("agg")
    front, data = mimo_front(), mimo_record(2)
    for draw, arguments, shape in [
        (plot.data, [data], (4,)),
        (plot.fit, [front, data], (2,)),
        (plot.horizons, [front, data], (2,)),
        (plot.residuals, [first_order(0.5), first_order_record(0.5, 200, 0)], (2, 3)),
        (plot.pareto, [front], ()),
        (plot.step, [front], (2, 2)),
        (plot.frequency, [front], (4, 2)),
        (plot.static_curve, [front], (2,)),
    ]:
        assert np.shape(draw(*arguments)) == shape
        pyplot.close("all")
        given = Figure().subplots(*shape)
        assert draw(*arguments, ax=given) is given
        assert np.ravel(given)[0].has_data() and not pyplot.get_fignums()
    with pytest.raises(InputError, match="needs 4 by 1 axes, but ax has 1"):
        plot.data(data, ax=own_axes())


def test_the_fit_shows_the_predictions_and_their_interval():
    data = first_order_record(0.5, 100, 0)
    model = jaxsid.calibrate(first_order(0.5), data)
    ax = plot.fit(model, data, horizon=1, ax=own_axes())
    interval = jaxsid.predict_interval(model, data, horizon=1)
    np.testing.assert_allclose([line.get_ydata()[:100] for line in ax.lines], [data.y, interval.y])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == interval.upper.max()
    assert not plot.fit(model, data, level=None, ax=own_axes()).collections


def test_a_diverging_run_does_not_flatten_the_measurements():
    data = first_order_record(0.5, 1000, 0)
    with pytest.warns(jaxsid.DivergenceWarning):
        ax = plot.fit(first_order(3.0), data, ax=own_axes())
    assert np.ptp(ax.get_ylim()) < 4 * np.ptp(data.y)


def test_a_long_record_keeps_its_spikes_in_few_points():
    y = np.zeros(500_000)
    y[123_457], y[400_001] = 5, -3
    drawn = plot.data(Data(y=y), ax=own_axes()).lines[0].get_ydata()
    assert len(drawn) <= 2000 and (np.nanmin(drawn), np.nanmax(drawn)) == (-3, 5)


def test_records_are_not_joined_and_lone_samples_show():
    line = plot.data(Data(y=[[1, 2], [3, np.nan, 4, 5]], sample_time=2), ax=own_axes()).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), [1, 2, np.nan, 3, np.nan, 4, 5, np.nan])
    assert line.get_markevery() == [3] and line.get_xdata()[1] == 2


def test_names_are_never_read_as_mathematics():
    ax = plot.data(Data(y=[1, 2], outputs=[r"_a $\oops{$ <b>"]), ax=own_axes())
    ax.figure.savefig(io.BytesIO(), format="png")
    assert ax.get_ylabel() == r"_a $\oops{$ <b>"


def test_a_control_character_in_a_name_leaves_an_svg_well_formed():
    ax, svg = plot.data(Data(y=[1, 2], outputs=["a\x1b\0b"]), ax=own_axes()), io.BytesIO()
    ax.figure.savefig(svg, format="svg")
    assert len(ElementTree.fromstring(svg.getvalue())) and ax.get_ylabel() == r"a\x1b\x00b"


def test_an_argument_of_the_wrong_kind_is_named():
    for draw in (
        plot.data,
        plot.closed_loop,
        lambda y: plot.frequency(first_order(0.5), estimate=y),
    ):
        with pytest.raises(InputError, match="is expected, not ndarray"):
            draw(np.zeros(9))


def test_responses_are_shaded_with_their_intervals():
    linear = jaxsid.linearise(jaxsid.fit_process(first_order_record(0.8, 200, 0, noise=0.3)))
    omega = [0.1, 0.5, 2]
    gain, phase = plot.frequency(linear, omega=omega, ax=Figure().subplots(2))
    for ax, (_, lower, upper) in [
        (plot.step(linear, samples=30, ax=own_axes()), linear.step_interval(30)),
        (gain, 20 * np.log10(linear.frequency_interval(omega))),
        (phase, np.degrees(linear.frequency_interval(omega, phase=True))),
    ]:
        shaded = ax.collections[0].get_paths()[0].vertices[:, 1]
        np.testing.assert_allclose([shaded.min(), shaded.max()], [lower.min(), upper.max()])
    assert not plot.step(linear, level=None, ax=own_axes()).collections
    assert not plot.step(first_order(0.5), ax=own_axes()).collections
