"""MAP from several starts. The draws are members, not samples of the posterior."""

from dataclasses import dataclass

from torch import Tensor

from pyroset.guides.base import FitInfo, Guide, count
from pyroset.guides.head import Head
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class Ensemble(Guide):
    name = "ensemble"
    draws_setting = "members"

    members: int = count(5, at_least=2)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        fits = [fit_point(self, head, inputs, labels) for _ in range(min(self.members, draws))]
        first, losses = fits[0]
        return head.freeze([weights for weights, _ in fits], "members"), FitInfo(losses, head.point(first))
