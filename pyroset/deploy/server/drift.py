"""Watching for drift. Known images have uniform p-values, so the share rejected should stay near the reject rate."""

from collections import deque
from collections.abc import Iterable

from scipy.stats import betabinom

from pyroset.predictive.conformal import threshold_rank

WINDOW, FALSE_ALARM = 1000, 1e-4


class DriftMonitor:
    """Counts the p-values at or below `rate` among the latest `window`.

    The threshold is the k-th highest of n calibration scores, so the share of known images above it is not exactly the
    rate, but Beta(k, n + 1 − k). The count is therefore beta-binomial. A binomial test would alarm on an unlucky
    threshold alone. Known images have the alarm on, at any one moment, with a probability of at most FALSE_ALARM.
    """

    def __init__(self, rate: float, n_calibration: int, window: int = WINDOW) -> None:
        self.rate, self._is_rejected = rate, deque[bool](maxlen=window)
        k = threshold_rank(n_calibration, rate)
        self._beta = k, n_calibration + 1 - k
        self.n_rejected, self.alarm = 0, False

    def __len__(self) -> int:
        return len(self._is_rejected)

    @property
    def share(self) -> float | None:
        return self.n_rejected / len(self) if len(self) else None

    def add(self, p_values: Iterable[float]) -> None:
        self._is_rejected.extend(p_value <= self.rate for p_value in p_values)
        self.n_rejected = sum(self._is_rejected)
        self.alarm = self.n_rejected > self.rate * len(self) and self._chance_of_so_many() <= FALSE_ALARM

    def _chance_of_so_many(self) -> float:
        return float(betabinom.sf(self.n_rejected - 1, len(self), *self._beta))
