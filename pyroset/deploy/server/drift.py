"""Watching for drift. Known images have uniform p-values, so the share rejected should stay near the reject rate."""

from collections import deque
from collections.abc import Iterable

from scipy.stats import betabinom

from pyroset.predictive.calibration import Calibration, default_rate

WINDOW, FALSE_ALARM = 1000, 1e-4


class DriftMonitor:
    """Counts the p-values at or below `rate` among the latest `window`.

    The threshold is the k-th highest of n calibration scores, so the share of known images above it is not exactly the
    rate, but Beta(k, n + 1 − k). The count is therefore beta-binomial. A binomial test would alarm on an unlucky
    threshold alone. Known images have the alarm on, at any one moment, with a probability of at most FALSE_ALARM.
    """

    def __init__(self, calibration: Calibration, window: int = WINDOW) -> None:
        self.rate = calibration.reject_rate or default_rate(len(calibration.scores))
        self._rule, self._is_rejected = calibration.at(self.rate), deque[bool](maxlen=window)
        self._beta = self._rule.rank, len(calibration.scores) + 1 - self._rule.rank
        self.n_rejected, self.alarm = 0, False

    def __len__(self) -> int:
        return len(self._is_rejected)

    @property
    def share(self) -> float | None:
        return self.n_rejected / len(self) if len(self) else None

    def add(self, p_values: Iterable[float]) -> None:
        self._is_rejected.extend(map(self._rule.rejects, p_values))
        self.n_rejected = sum(self._is_rejected)
        self.alarm = self.n_rejected > self.rate * len(self) and self._chance_of_so_many() <= FALSE_ALARM

    def _chance_of_so_many(self) -> float:
        return float(betabinom.sf(self.n_rejected - 1, len(self), *self._beta))
