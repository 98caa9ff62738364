"""Whether a run is fit to ship, what stands in the way, and which reject rate to choose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import binomtest

from pyroset.predictive.calibration import RATES, least_rate, steady_rate
from pyroset.predictive.prediction import Prediction
from pyroset.runs.results import Results

LEAST_CAUGHT, MOST_WRONG = 0.8, 0.05
"""Of an unknown set, and of the accepted known images. A report states them, since a job may need more or less."""
LEAST_TESTED = 20
"""Known images, and unknown ones: with fewer, even none wrong leaves an interval of over 16 points."""
WORTH = 2
"""The points of unknowns caught that one more point of the reject rate must bring."""


class Share(NamedTuple):
    some: int
    total: int

    @classmethod
    def of(cls, flags: np.ndarray) -> Self:
        return cls(int(flags.sum()), len(flags))

    @property
    def value(self) -> float:
        return self.some / max(1, self.total)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, of 95%."""
        return binomtest(self.some, self.total).proportion_ci(method="wilson") if self.total else (0.0, 1.0)

    def is_surely_over(self, share: float) -> bool:
        """By the exact test, since Wilson's interval is too narrow for a few images."""
        return binomtest(self.some, self.total, share, "greater").pvalue < 0.025


class AtRate(NamedTuple):
    rate: float | None
    """None for a model that has none."""
    lost: Share
    caught: dict[str, Share]
    forecast: dict[str, float] | None


@dataclass(frozen=True)
class Readiness:
    own: AtRate
    rates: list[AtRate]
    """In rising order, with the model's own."""
    wrong: Share
    """Of the known images that are accepted, those with the wrong class."""
    novel: list[str]
    """The unknown sets of a kind that training never saw, the least caught first."""
    least_steady: float

    @classmethod
    def of(cls, record: dict[str, Any], metrics: dict[str, Any], known: Results, unknown: dict[str, Results]) -> Self:
        def at(rate: float | None, rejects: Callable[[Prediction], np.ndarray]) -> AtRate:
            forecast = record["forecast"]["caught"] if record["forecast"] else []
            caught = {name: Share.of(rejects(x.prediction)) for name, x in unknown.items()}
            expected = next((x for x in forecast if x["reject_rate"] == rate), None)
            return AtRate(rate, Share.of(rejects(known.prediction)), caught, expected)

        def other(rate: float) -> AtRate:
            return at(rate, lambda x: x.p_value <= rate)

        own, n_images = at(metrics["reject_rate"], lambda x: x.class_index < 0), record["calibration"]["images"]
        least = min((x["reject_rate"] for x in metrics["by_rate"]), default=least_rate(n_images))
        rates = [own, *(other(x) for x in (*RATES, 0.2) if x >= least and x != own.rate)]
        given = known.prediction.class_index
        novel = sorted((x for x in unknown if x not in record["seen_kinds"]), key=lambda x: own.caught[x].value)
        wrong = Share.of((given != known.truth)[given >= 0])
        return cls(own, sorted(rates, key=lambda x: x.rate or 0), wrong, novel, steady_rate(n_images))

    @property
    def advised(self) -> AtRate:
        """By the tested unknowns, or else the forecast. A rate that rests on too few images is never advised."""

        def worth(x: AtRate) -> float:
            shares = [x.caught[name].value for name in self.novel] or [x.forecast["mean"] if x.forecast else 0]
            return sum(shares) / len(shares) - WORTH * (x.rate or 0)

        if not self.novel and not self.own.forecast:
            return self.own
        steady = (x for x in self.rates if x.rate and (x.rate >= self.least_steady or x is self.own))
        return max(steady, key=worth, default=self.own)

    @property
    def missed(self) -> list[str]:
        """The sets that it catches too few of, even at the advised rate."""
        return [name for name in self.novel if self.advised.caught[name].value < LEAST_CAUGHT]

    @property
    def is_tested_on_few(self) -> bool:
        n_unknown = sum(self.own.caught[name].total for name in self.novel)
        return self.own.lost.total < LEAST_TESTED or 0 < n_unknown < LEAST_TESTED

    @property
    def loses_too_many(self) -> bool:
        return self.own.rate is not None and self.own.lost.is_surely_over(self.own.rate)

    @property
    def errs_too_often(self) -> bool:
        return self.wrong.value > MOST_WRONG
