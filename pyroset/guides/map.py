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

    def _fit(self, head: Head, features: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, features, labels)
        return Posterior.point(weights), FitInfo(losses, Posterior.point(weights))
