"""A normal over the last layer, N(mode, (Gauss-Newton curvature + prior precision)⁻¹), given the MAP trunk."""

from dataclasses import dataclass

from torch import Tensor

from pyroset.base.errors import require_count
from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.head import Head
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class Laplace(Guide):
    """`tune_prior` picks the last layer's prior by marginal likelihood; `max_points` limits the images it sees."""

    name = "laplace"
    tune_prior: bool = True
    max_points: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_points is not None:
            require_count("max_points", self.max_points)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, inputs, labels)
        layer, curvature = LastLayer.of(head, weights, inputs, labels, self.max_points).laplace(self.tune_prior)
        posterior = layer.on_trunk(weights, layer.normal_draws(curvature, draws), "independent")
        return posterior, FitInfo(losses, head.point(weights), layer.facts)
