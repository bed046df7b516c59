"""Held-out rows tell nothing of themselves to training."""

from dataclasses import replace

import numpy as np
import pytest

from jaxsid import Data
from jaxsid.fit.scope import scope_of
from jaxsid.search.folds import make_folds
from tests.oracles import lag


def folds_of(data, warmup, validation=None):
    scope = scope_of(data, None, "free", None, None, repair=False)
    return make_folds(replace(scope, warmup=warmup, horizon="free"), validation)


@pytest.mark.parametrize("lengths", [[600], [300, 200], [9000], [30] * 20])
def test_no_scored_row_is_a_training_row(lengths):
    ends = np.cumsum(lengths)
    data = Data(y=np.split(np.arange(ends[-1], dtype=float), ends[:-1]))
    for fold in folds_of(data, 10):
        trained = np.concatenate([record.y for record in fold.train.records])
        scored = np.concatenate([record.y[10:] for record in fold.judged.records])
        assert np.isfinite(scored).sum() > 50
        assert not np.isin(scored, trained).any()


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_a_repeated_input_is_held_out_at_the_same_phases(jitter):
    generator = np.random.default_rng(0)
    u = np.tile(generator.normal(size=1000), 4) + jitter * generator.normal(size=4000)
    rows = np.arange(4000.0)
    (fold,) = folds_of(Data(u=u, y=rows * (-1) ** rows), 5)
    trained = np.concatenate([abs(record.y) for record in fold.train.records]) % 1000
    scored = np.concatenate([abs(record.y[5:]) for record in fold.held_out.records]) % 1000
    assert len(scored) == 1000 and not np.isin(scored, trained).any()


def test_a_slow_record_of_few_events_has_every_row_held_out():
    u = np.repeat(np.random.default_rng(0).normal(size=25), 200)
    folds = folds_of(Data(u=u, y=lag(u)), 5)
    assert len(folds) == 4 and sum(len(fold.held_out) - 5 for fold in folds) == 5000 - 5


def test_the_end_of_a_batch_is_trained_on_unless_the_batches_repeat_their_input():
    u, y = np.random.default_rng(0).normal(size=(3, 4000)), np.arange(4000.0)
    for inputs, seen in ((list(u), True), ([u[0], 2 * u[0], 3 * u[0]], False)):
        (fold,) = folds_of(Data(u=inputs, y=[y] * 3), 5)
        assert any(3999 in record.y for record in fold.train.records) == seen


def test_exact_repeats_are_left_out():
    u = np.tile(np.random.default_rng(0).normal(size=1000), 5)
    folds = folds_of(Data(u=u, y=lag(u)), 5)
    assert [len(fold.train) for fold in folds] == [1500] * 4


def test_a_long_warm_up_still_leaves_rows_of_a_short_period_to_train_on():
    generator = np.random.default_rng(0)
    u = np.tile(generator.normal(size=400), 10)
    (fold,) = folds_of(Data(u=u, y=generator.normal(size=4000)), 150)
    assert len(fold.train) == 3000


def test_a_share_holds_out_the_end_of_each_record():
    (fold,) = folds_of(Data(y=[np.arange(100.0), np.arange(200.0)]), 5, 0.25)
    assert [record.y[-1, 0] for record in fold.train.records] == [74, 149]
    assert [record.y[5, 0] for record in fold.held_out.records] == [75, 150]
