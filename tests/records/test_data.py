"""Records, their channels, and what is refused."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxsid import Data, InputError

ROWS = np.arange(8.0)


def named(**options):
    u, y = np.column_stack([ROWS, -ROWS]), np.column_stack([10 * ROWS, 100 * ROWS])
    return Data(u=u, y=y, inputs=["fuel", "air"], outputs=["speed", "heat"], **options)


def test_signals_come_back_in_the_form_given():
    assert Data(u=ROWS, y=ROWS).y.shape == (8,)
    assert Data(u=ROWS, y=ROWS[:, None]).y.shape == (8, 1)
    assert [part.shape for part in Data(y=[ROWS, ROWS[:3]]).y] == [(8,), (3,)]
    assert Data(y=ROWS).u.shape == (8, 0)
    assert Data(u=np.ones((8, 2)), y=ROWS).inputs == ("u1", "u2")


def test_the_callers_arrays_are_copied_as_floats():
    y = ROWS.copy()
    data = Data(u=list(range(8)), y=y)
    y[0] = 9
    assert data.y[0] == 0 and data.u.dtype == np.float64


def test_nan_and_masked_cells_are_missing():
    data = Data(u=[1, np.nan, 3], y=np.ma.array([1, 2, 3], mask=[1, 0, 1]))
    assert data.missing == 3 and "missing: 3" in repr(data)
    nullable = pd.DataFrame({"a": [1, None], "b": [3, 4]}, dtype="Int64")
    assert_array_equal(Data(y=nullable).y, [[1, 3], [np.nan, 4]])


def test_slices_and_splits_act_on_every_record():
    data = Data(u=[ROWS, ROWS[:4]], y=[ROWS, ROWS[:4]], sample_time=0.1)
    first, rest = data.split(0.75)
    assert [list(map(len, part.y)) for part in (first, rest, data[5:])] == [[6, 3], [2, 1], [3]]
    assert rest.sample_time == 0.1 and len(data) == 12


def test_merging_matches_channels_by_name():
    merged = named().merge(named().select(["AIR", "fuel"], ["heat", " speed"]))
    for first, second in (merged.u, merged.y):
        assert_array_equal(first, second)


def test_bare_arrays_are_matched_in_order():
    bare = Data(u=named().u, y=named().y)
    assert_array_equal(bare.aligned_to(named().channels).y, named().y)


def test_frames_bring_their_names_and_must_agree_on_them():
    frame = pd.DataFrame({"speed": ROWS, "heat": -ROWS})
    data = Data(u=pd.Series(ROWS, name="fuel"), y=frame)
    assert (data.inputs, data.outputs) == (("fuel",), ("speed", "heat"))
    with pytest.raises(InputError, match="columns differ"):
        Data(y=[frame, frame[["heat", "speed"]]])


def test_data_is_a_pytree():
    doubled = jax.tree.map(lambda leaf: 2 * leaf, named(sample_time=2))
    assert_array_equal(doubled.y, 2 * named().y)
    assert doubled.channels == named(sample_time=2).channels


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Data(u=ROWS[:5], y=ROWS), "u has 5 samples and y has 8"),
        (lambda: Data(u=[ROWS, ROWS], y=ROWS), "u has 2 records and y has 1"),
        (lambda: Data(y=[ROWS, np.ones((8, 2))]), "channels in record 2"),
        (lambda: Data(y=[]), "no samples"),
        (lambda: Data(y=[1, np.inf]), "infinite at sample 1"),
        (lambda: Data(y=["low", "high"]), "must hold numbers"),
        (lambda: Data(y=1j * ROWS), "complex"),
        (lambda: Data(y=np.ones((2, 2, 2))), "shape"),
        (lambda: Data(y=np.ones((2, 1000))), "time must run down the rows"),
        (lambda: Data(y=ROWS, sample_time=0), "sample_time"),
        (lambda: Data(y=ROWS, sample_time="1s"), "sample_time must be a positive number"),
        (lambda: Data(y=ROWS, units="m"), "units maps"),
        (lambda: Data(y=ROWS.astype("datetime64[s]")), "times go in time="),
        (lambda: Data(y=[[1, 2], [3, [4]]]), "must hold numbers"),
        (lambda: named().select(inputs=0), "by a name"),
        (lambda: named().select(inputs=["air", "air"]), "both named 'air'"),
        (lambda: named().merge([named()]), "Data is expected, not list"),
        (lambda: named()[1.5:], "consecutive rows"),
        (lambda: Data(y=ROWS, outputs=["a", "b"]), "2 names were given for 1"),
        (lambda: Data(u=ROWS, y=ROWS, inputs=["a"], outputs=["a"]), "both named 'a'"),
        (lambda: named()[::2], "consecutive rows"),
        (lambda: named()[8:], "no samples are left"),
        (lambda: named().split(1), "between 0 and 1"),
        (lambda: named().select(outputs=["level"]), "no output named 'level'; found 'speed'"),
        (lambda: named().merge(Data(u=ROWS, y=ROWS)), "1 inputs and 1 outputs"),
        (lambda: named(sample_time=1).merge(named(sample_time=2)), "sample time is 2"),
        (lambda: named(units={"heat": "K"}).merge(named(units={"heat": "°C"})), "in °C, but K"),
    ],
)
def test_bad_records_are_refused_with_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_an_unknown_name_among_many_gets_a_short_message_with_the_nearest():
    data = Data(y=np.ones((2, 200)), outputs=[f"TI{i:04}.PV" for i in range(199)] + ["level"])
    with pytest.raises(InputError, match=r"found 'level', .* and 188 more$") as refusal:
        data.select(outputs="levle")
    assert len(str(refusal.value)) < 250
