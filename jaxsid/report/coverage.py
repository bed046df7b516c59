"""Whether a model's prediction intervals hold as many measurements as they should."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from jaxsid.model.held_out import independent_samples
from jaxsid.report.gains import LEVEL

# A smaller shortfall does not matter, and one that chance gives more often proves nothing.
_SHORTFALL, _FALSE_ALARMS = 0.1, 0.01


class Coverage(NamedTuple):
    """One output's `share` within bounds, and the `chance` of so little from sound intervals.

    Slow errors leave few `independent` samples, and the share then strays far by itself.
    """

    output: str
    share: float
    independent: float
    chance: float

    @staticmethod
    def of(output: str, errors: np.ndarray, half_widths: np.ndarray) -> "Coverage":
        """Rows count where there is an error, and a bound of some width."""
        scored = ~np.isnan(errors) & (half_widths > 0)
        sizes = np.divide(errors, half_widths, out=np.zeros(len(errors)), where=scored)
        if not sizes.any():
            return Coverage(output, 1.0, float(scored.sum()), 1.0)
        share = float((abs(sizes[scored]) <= 1).mean())
        count = independent_samples(sizes, int(scored.sum()))
        # The binomial distribution's lower tail, for counts that need not be whole.
        chance = betainc(count * (1 - share), count * share + 1, 1 - LEVEL) if share < 1 else 1
        return Coverage(output, share, count, float(chance))

    @property
    def is_low(self) -> bool:
        return self.share < LEVEL - _SHORTFALL

    def is_too_low(self, outputs: int) -> bool:
        """Beyond what chance gives any one of so many outputs."""
        return self.is_low and self.chance < _FALSE_ALARMS / outputs
