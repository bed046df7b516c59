"""Does anything beat the 1/L weights? Fitted weights and single members, on the same fronts."""

from typing import Any

import numpy as np

from experiments import output
from experiments.kondo.study import SEEDS, SYSTEM_7, SYSTEM_9, Setting, one_step_mse, pareto_set

SETTINGS = {
    "(7), UNDX": Setting(SYSTEM_7),
    "(9), UNDX": Setting(SYSTEM_9),
    "(7), least squares": Setting(SYSTEM_7, ridge=0.0, max_centres=None),
}


def errors(setting: Setting, seed: int) -> dict[str, float]:
    front, case = pareto_set(setting, seed), setting.case
    further, test = case.validation(seed), case.test(seed)
    models: dict[str, Any] = {
        "1/L": front.ensemble(),
        "fitted on the training rows": front.ensemble("fitted", case.training(seed)),
        "fitted on 50 further rows": front.ensemble("fitted", further),
        "best member on the training rows": front.best,
        "best member on 50 further rows": min(front, key=lambda m: one_step_mse(m, further)),
    }
    return {name: one_step_mse(model, test) for name, model in models.items()}


def main() -> None:
    results = [[errors(setting, seed) for seed in range(SEEDS)] for setting in SETTINGS.values()]
    rows = []
    for name in results[0][0]:
        rows.append([name])
        for seeds in results:
            own, equal = (np.array([each[key] for each in seeds]) for key in (name, "1/L"))
            rows[-1].append(output.spread(own) + f", wins {(own < equal).sum()}" * (name != "1/L"))
    caption = (
        f"One-step test MSE at σ² = 2 after 5 generations: median (range) of {SEEDS} seeds, and "
        "the number of seeds that beat 1/L."
    )
    output.save_table("kondo_ensemble_weights", caption, ["Weights", *SETTINGS], rows)


if __name__ == "__main__":
    main()
