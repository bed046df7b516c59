"""Random starts reach a good minimum, and `train` keeps a sound one of several."""

import numpy as np

import jaxsid
from jaxsid import Lags, systems
from jaxsid.fit.training.choice import most_typical, with_signs_of_stalling


def test_few_starts_stall_behind_a_narrow_layer():
    data = systems.chong_training()
    starts = [jaxsid.mlp(data, Lags(5, 6, 0), (3, 7), key=key) for key in range(12)]
    losses = np.array([each.info.details["loss"] for each in jaxsid.train_each(starts, data, 1)])
    # Stalled runs end near 3e-4, and the others near 2e-7.
    assert (losses > 1e-5).sum() <= 1


def gains(*pairs):
    """Noisy records of a unit gain, and models of these gains that claim these losses."""
    generator = np.random.default_rng(0)
    u = generator.normal(size=400)
    data = jaxsid.Data(u=u, y=u + 0.3 * generator.normal(size=400))
    fits = (jaxsid.fit_arx(jaxsid.Data(u=u, y=gain * u), Lags(0, 1, 0)) for gain, _ in pairs)
    models = [m.with_info(details={"loss": loss}) for m, (_, loss) in zip(fits, pairs, strict=True)]
    return models, data


def test_of_equal_losses_the_most_typical_model_is_kept():
    models, data = gains((1.3, 1.0), (1.0, 1.02), (0.95, 1.01), (0.9, 5.0), (0.9, 6.0))
    assert most_typical(models, data, "free") is models[1]


def test_a_clearly_lower_loss_wins_however_untypical():
    models, data = gains((1.0, 2.0), (1.3, 1.0), (0.95, 2.0), (1.0, 2.1))
    assert most_typical(models, data, "free") is models[1]


def test_a_stalled_start_and_one_that_was_cut_short_say_so():
    (model,), _ = gains((1.0, 1.0))
    histories = [1e-3] * 10, [0.5] * 10, [0.5] * 9 + [0.01], [0.5, 2e-3]
    details = ({"loss": each[-1], "loss_history": each} for each in histories)
    trained = with_signs_of_stalling([model.with_info(details=each) for each in details], 10)
    good, stalled, cut_short, converged = (" ".join(each.info.notes) for each in trained)
    assert not good and not converged and "reached 0.001" in stalled and "falling" in cut_short


def test_a_recurrent_network_that_feeds_back_its_outputs_comes_out_of_a_warm_up_settled():
    data, fresh = (systems.example("mimo", 620, key=key, noise=0) for key in (0, 1))
    start = jaxsid.rmlp(data, Lags(1, 1, 0), (5, 3))
    # Trained in free run alone, its hidden state is unstable under measured outputs: 30 here.
    assert jaxsid.score(jaxsid.train(start, data), fresh, 1).relative_mse.max() < 0.02


def test_the_choice_beats_most_starts_on_new_inputs():
    data, ramp = systems.chong_training(), systems.chong_test("ramp")
    # Without u(t), these networks can only lower their loss by learning the record by heart.
    starts = [jaxsid.mlp(data, Lags(3, 2, 1), (6, 4), key=key) for key in range(9)]
    errors = [jaxsid.score(each, ramp).rmse for each in jaxsid.train_each(starts, data, 1)]
    assert jaxsid.score(jaxsid.train(starts, data, 1), ramp).rmse < np.median(errors)
