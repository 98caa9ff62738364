"""SWAG (Maddox et al., 2019): a normal over every weight, from the iterates of an optimiser that goes on past the MAP.

    θ = mean + (diag(variance)^½·z₁ + deviationsᵀ·z₂ / √(snapshots − 1)) / √2

The optimiser is Adam at a constant rate, which needs no tuning to the inputs' scale.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pyroset.base.optimiser import minibatches, require_finite
from pyroset.guides.base import FitInfo, Guide, count
from pyroset.guides.head import Head, Weights
from pyroset.guides.variational import PointQ, elbo_loss, fit_point
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class SWAG(Guide):
    """It keeps an iterate every `thin` steps on batches of `sampling_batch_size`. At most `kept` draws are saved."""

    name = "swag"
    width_settings = ("learning_rate",)
    draws_setting = "kept"

    snapshots: int = count(20, at_least=2)
    thin: int = count(20)
    sampling_batch_size: int = count(128)
    kept: int = count(30, at_least=2)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        start, losses = fit_point(self, head, inputs, labels)
        iterates = self._iterates(head, q := PointQ(start), inputs, labels)

        def as_weights(vector: Tensor) -> Weights:
            vector_to_parameters(vector, q.parameters())
            return q.weights()

        drawn = [as_weights(vector) for vector in normal_draws(iterates, min(draws, self.kept))]
        return head.freeze(drawn, "independent"), FitInfo(losses, head.point(start))

    def _iterates(self, head: Head, q: PointQ, inputs: Tensor, labels: Tensor) -> Tensor:
        """[snapshots, weights]"""
        optimiser, iterates = torch.optim.Adam(q.parameters(), self.learning_rate), []
        batch_size = min(self.sampling_batch_size, 1 + len(labels) // 4)  # a whole batch would have no noise
        for step, batch in enumerate(
            minibatches(len(labels), batch_size, self.snapshots * self.thin, labels.device), 1
        ):
            optimiser.zero_grad()
            elbo_loss(head, q, inputs[batch].float(), labels[batch], len(labels)).backward()
            optimiser.step()
            if step % self.thin == 0:
                iterates.append(parameters_to_vector(q.parameters()).detach())
        require_finite(iterates[-1], self.name, "guide")
        return torch.stack(iterates)


def normal_draws(iterates: Tensor, draws: int) -> Tensor:
    variance, mean = torch.var_mean(iterates, 0)
    z_1, z_2 = (torch.randn(draws, size, device=mean.device) for size in reversed(iterates.shape))
    return mean + (variance.sqrt() * z_1 + z_2 @ (iterates - mean) / (len(iterates) - 1) ** 0.5) / 2**0.5
