"""A normal over the last layer, given the MAP trunk: N(centre, temperature·(curvature + prior precision)⁻¹).

The textbook's centre is the mode, and its temperature is 1. docs/guides.md says why the defaults depart from both.
"""

from dataclasses import dataclass

from torch import Tensor

from pyroset.guides.base import FitInfo, Guide, count, positive
from pyroset.guides.head import Head
from pyroset.guides.last_layer import LastLayer, Normal
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior

_TEMPERATURES = [0.7**step for step in range(14)]
_NLL_ALLOWANCE, _CHECKED_DRAWS = 0.01, 32  # a hundredth of a nat is a point of confidence


@dataclass(frozen=True, kw_only=True)
class Laplace(Guide):
    """`tune_prior` picks the last layer's prior by marginal likelihood; `max_points` limits the images it sees.

    With `temperature=None` it is the highest, up to 1, at which the draws fit the training labels as the MAP does.
    """

    name = "laplace"
    width_settings = ("temperature",)
    needs_normal_prior = True

    tune_prior: bool = True
    max_points: int | None = count(None)
    recentre: bool = True
    temperature: float | None = positive(None)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, inputs, labels)
        start = LastLayer.of(head, weights, inputs, labels, self.max_points)
        layer, normal = start.laplace(tune_prior=self.tune_prior, recentre=self.recentre)
        temperature = self.temperature or _highest_temperature(start, normal)
        posterior = layer.freeze(normal.from_white(temperature**0.5 * normal.noise(draws)), "independent")
        return posterior, FitInfo(losses, head.point(weights), layer.facts | {"temperature": temperature})


def _highest_temperature(at_map: LastLayer, normal: Normal) -> float:
    limit, noise = at_map.nll(at_map.theta[None]) + _NLL_ALLOWANCE, normal.noise(_CHECKED_DRAWS)
    fitting = (x for x in _TEMPERATURES if at_map.nll(normal.from_white(x**0.5 * noise)) <= limit)
    return next(fitting, _TEMPERATURES[-1])
