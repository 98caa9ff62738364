"""What /metrics tells Prometheus."""

import math
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from pyroset.deploy.server.drift import DriftMonitor
from pyroset.predictive.calibration import VERDICTS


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
