"""What the server watches: drift, and its Prometheus metrics.

Known images have uniform p-values, so the share rejected should stay near the reject rate.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from scipy.stats import betabinom

from pyroset.predictive.calibration import VERDICTS, Calibration, default_rate

WINDOW, FALSE_ALARM = 1000, 1e-4


class DriftMonitor:
    """Counts the p-values at or below `rate` among the latest `window`.

    The threshold is the k-th highest of n calibration scores, so the share of known images above it is not exactly the
    rate, but Beta(k, n + 1 − k). The count is therefore beta-binomial. A binomial test would alarm on an unlucky
    threshold alone. Known images have the alarm on, at any one moment, with a probability of at most FALSE_ALARM.
    """

    def __init__(self, calibration: Calibration, window: int = WINDOW) -> None:
        self.rate = (
            0.0 if calibration.lacks_threshold else calibration.reject_rate or default_rate(len(calibration.scores))
        )
        self._rule, self._is_rejected = replace(calibration, reject_rate=self.rate), deque[bool](maxlen=window)
        n_scores = calibration.n_fewest  # the stream may be of the one class whose own threshold rests on the fewest
        self._beta = (rank := self._rule.rank_among(n_scores)), n_scores + 1 - rank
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


class Metrics:
    def __init__(self, drift: DriftMonitor, queued: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("pyroset_requests", "Requests answered.", ["path", "status"], registry=registry)
        self.seconds = Histogram("pyroset_request_seconds", "Time to answer.", ["path"], registry=registry)
        self.images = Counter("pyroset_images", "Images sent to /predict.", ["verdict"], registry=registry)
        for verdict in (*VERDICTS, "error"):
            self.images.labels(verdict)
        self.batch_size = Histogram(
            "pyroset_batch_size", "Images in a batch.", buckets=[2**power for power in range(8)], registry=registry
        )
        gauges: dict[str, tuple[str, Callable[[], float]]] = {
            "queued_images": ("Images taken on and not yet answered.", queued),
            "promised_reject_rate": ("The share of known images that may be rejected.", lambda: drift.rate),
            "recent_images": ("The images in the drift window.", lambda: len(drift)),
            "recent_rejected_share": (
                "Of those, the share rejected at the promised rate.",
                lambda: math.nan if drift.share is None else drift.share,
            ),
            "drift_alarm": ("1 while that share is too high for chance.", lambda: drift.alarm),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"pyroset_{name}", meaning, registry=registry).set_function(read)
