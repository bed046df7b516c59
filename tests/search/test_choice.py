"""The rule of choice, on errors whose truth is known."""

import functools

import numpy as np
import pytest
from scipy.signal import lfilter

from jaxsid.search import choice, rules
from jaxsid.search.candidates import overall
from jaxsid.search.choice import evidence

ROWS = 1500
beats = functools.partial(choice.beats, needed=rules.STRONG_EVIDENCE)


def slow(generator, pole):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], generator.normal(size=ROWS))


def test_a_difference_counts_only_beyond_its_noise():
    noise, missed = np.random.default_rng(0).normal(size=(2, ROWS, 1))
    assert not beats(noise, noise + 0.05 * missed)
    assert beats(noise, noise + 0.25 * missed)
    assert not beats(noise + 0.25 * missed, noise)


@pytest.mark.parametrize("pole", [0, 0.9, 0.997])
def test_the_evidence_against_a_true_model_is_standard_normal_under_any_drift(pole):
    found = []
    for generator in map(np.random.default_rng, range(200)):
        errors = slow(generator, pole) + 0.1 * generator.normal(size=ROWS)
        found.append(evidence(errors + slow(generator, 0.99), errors))
    assert abs(np.mean(found)) < 0.25 and 0.8 < np.std(found) < 1.2


def test_a_rival_that_follows_the_drift_by_luck_does_not_win_but_a_true_one_does():
    lucky = 0
    for generator in map(np.random.default_rng, range(100)):
        drift = (slow(generator, 0.997) + 0.05 * generator.normal(size=ROWS))[:, None]
        rival = drift + 0.5 * slow(generator, 0.997)[:, None]
        lucky += overall(rival) < 0.95 * overall(drift)
        assert not beats(rival, drift)
        wrong = drift + 0.5 * slow(generator, 0.9)[:, None]
        assert beats(drift, wrong) == (overall(drift) < 0.995 * overall(wrong))
    assert lucky > 10


def test_jumps_between_held_out_blocks_hide_no_evidence():
    generator = np.random.default_rng(0)
    noise, missed = generator.normal(size=(2, ROWS))
    levels = np.repeat(100 * generator.normal(size=(2, 10)), ROWS // 10, axis=1)
    rival = np.where(np.arange(ROWS) % (ROWS // 10) < 10, np.nan, noise + levels[0])
    assert evidence(rival, rival + 0.3 * missed + levels[1]) > 6


@pytest.mark.parametrize("pole", [0, 0.997])
def test_sizes_give_no_evidence_against_a_true_model_however_the_rival_varies(pole):
    found, moves = [], np.arange(ROWS) % 100 < 20
    for generator in map(np.random.default_rng, range(200)):
        errors = slow(generator, pole) + 0.1 * generator.normal(size=ROWS)
        found.append(choice.size_evidence(errors + moves * slow(generator, 0.9), errors))
    assert abs(np.mean(found)) < 0.25 and 0.8 < np.std(found) < 1.2


def test_a_misfit_that_is_as_slow_as_a_drift_is_exposed_by_its_timing():
    moves = (np.arange(ROWS) % 100 < 30)[:, None]
    for generator in map(np.random.default_rng, range(50)):
        # After each move both models go astray: the first by much, and the rival a little.
        astray = moves * generator.normal(size=(2, ROWS, 1))
        sensor = 0.01 * generator.normal(size=(ROWS, 1))
        errors = sensor + lfilter([0.05], [1, -0.997], astray[0], axis=0)
        rival = sensor + 0.1 * astray[1] + 0.1 * errors
        assert choice.exposes(rival, errors) and not choice.exposes(errors, rival)
