import numpy as np

from jaxsid import Data
from jaxsid.records.excerpts import at_most


def test_a_sample_of_a_long_record_is_of_about_the_size_asked():
    data = Data(y=np.arange(100_000.0))
    sample = at_most(data, 4000)
    assert len(sample) == 4000
    assert all((np.diff(record.y[:, 0]) == 1).all() for record in sample.records)


def test_many_short_records_are_sampled_whole_from_all_over():
    sample = at_most(Data(y=list(np.arange(20_000.0).reshape(200, 100))), 2000)
    assert [record.y[0, 0] for record in sample.records] == list(range(500, 20_000, 1000))
    assert len(sample) == 2000
