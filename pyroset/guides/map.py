"""One point: the mode of the posterior. It carries no weight uncertainty."""

from dataclasses import dataclass

from torch import Tensor

from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.head import Head
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class MAP(Guide):
    name = "map"

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, inputs, labels)
        return head.point(weights), FitInfo(losses, head.point(weights))
