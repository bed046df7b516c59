import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid.core.errors import InputError
from jaxsid.readers.reading import read
from jaxsid.readers.writing import write_csv

NAMES = ["=1+1", "+x", "-x", "@x", "'x", "'=x", "#x", "7", "NaN", 'a,"b";=c', "a\nb", "h (m)", "V"]
numbers = st.floats(allow_infinity=False)


@given(
    names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=3, unique=True),
    values=st.lists(numbers, max_size=5),
    suffix=st.sampled_from(["csv", "csv.gz"]),
)
def test_names_and_numbers_read_back(tmp_path_factory, names, values, suffix):
    path = tmp_path_factory.mktemp("csv") / f"out.{suffix}"
    column = np.array([*values, 0.1])
    write_csv(path, dict.fromkeys(names, column))
    data = read(path, inputs=[], outputs=names)
    assert data.outputs == tuple(names)
    np.testing.assert_array_equal(data.y, np.column_stack([column] * len(names)))


def test_no_name_is_a_formula(tmp_path):
    write_csv(tmp_path / "out.csv", {name: [np.nan] for name in [*NAMES, "\t=x"]})
    with open(tmp_path / "out.csv", newline="") as file:
        header, row = csv.reader(file)
    assert not any(name.lstrip().startswith(tuple("=+-@")) for name in header)
    assert set(row) == {""}


def test_single_precision_is_exact(tmp_path):
    write_csv(tmp_path / "out.csv", {"y": np.float32([0.1, 0.7])})
    np.testing.assert_array_equal(read(tmp_path / "out.csv").y[:, 0], np.float32([0.1, 0.7]))


def test_a_frame_is_written_under_its_labels(tmp_path):
    write_csv(tmp_path / "out.csv", pd.DataFrame({"u": [1, 2], 7: [0.5, 3]}))
    assert read(tmp_path / "out.csv", outputs="7").y[:, 0].tolist() == [0.5, 3]


@pytest.mark.parametrize("columns", [{}, [1], {"a": [1], "b": [1, 2]}, {"a": [[1]]}, {"a": ["=1"]}])
def test_bad_columns_write_nothing(tmp_path, columns):
    with pytest.raises(InputError):
        write_csv(tmp_path / "out.csv", columns)
    assert not list(tmp_path.iterdir())
