"""The objective that the variational guides share, and its simplest guide: a point."""

from collections.abc import Sequence
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor, nn

from pyroset.base.devices import has_fast_bfloat16, mixed_precision
from pyroset.base.messages import QUIET_LIBRARIES
from pyroset.base.optimiser import Schedule, minimise
from pyroset.guides.base import Guide
from pyroset.guides.head import Head, Weights, plain_affine, sites


class _PointMass(dist.Delta):
    """A Delta that is scored at its own value only, which saves three passes over the weights."""

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_density if value is self.v else super().log_prob(value)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return super().rsample(torch.Size(sample_shape)) if sample_shape else self.v


class PointQ(nn.Module):
    """q = a point mass. Being a plain module, it leaves Pyro's param store empty."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.matrices = nn.ParameterList(weight.clone() for weight, _ in weights)
        self.biases = nn.ParameterList(bias.clone() for _, bias in weights)

    def forward(self, *_: object) -> None:
        for name, value in sites(self.site_values()).items():
            pyro.sample(name, _PointMass(value, event_dim=value.dim()))

    def site_values(self) -> Weights:
        return list(zip(self.matrices, self.biases, strict=True))

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return plain_affine(layer, hidden, weight, bias)

    def weights(self) -> Weights:
        return [(weight.detach(), bias.detach()) for weight, bias in zip(self.matrices, self.biases, strict=True)]


def elbo_loss(head: Head, q: PointQ, inputs: Tensor, labels: Tensor, n_total: float) -> Tensor:
    with pyro.validation_enabled(False), QUIET_LIBRARIES:
        return TraceMeanField_ELBO().differentiable_loss(partial(head, affine=q.affine), q, inputs, labels, n_total)


def train(
    guide: Guide, head: Head, q: PointQ, inputs: Tensor, labels: Tensor, likelihood_scale: float = 1
) -> list[float]:
    """Minimise Pyro's loss over q's parameters, and return the losses per example."""
    n_total = len(labels) * likelihood_scale
    widen = inputs.dtype == torch.bfloat16 and not has_fast_bfloat16(inputs.device)  # or else they stay compact

    def loss(indices: Tensor) -> Tensor:
        batch = inputs.index_select(0, indices).to(torch.float32 if widen else inputs.dtype)
        with mixed_precision(batch.device, batch.dtype == torch.bfloat16):
            return elbo_loss(head, q, batch, labels[indices], n_total) / n_total

    steps = max(guide.min_steps, guide.epochs * len(labels) // guide.batch_size)
    return minimise(q, loss, len(labels), Schedule(steps, guide.batch_size, guide.learning_rate), guide.name, "guide")


def fit_point(guide: Guide, head: Head, inputs: Tensor, labels: Tensor) -> tuple[Weights, list[float]]:
    """The MAP weights, from a fresh start."""
    q = PointQ(head.initial_weights(inputs.device))
    losses = train(guide, head, q, inputs, labels)
    return q.weights(), losses
