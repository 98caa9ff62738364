"""The optimisation loop that the variational guides share, and its simplest guide: a point."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor, nn

from pyroset.devices import has_fast_bfloat16, mixed_precision
from pyroset.errors import PyrosetError
from pyroset.feedback import progress
from pyroset.guides._base import Guide
from pyroset.head import Head, Weights, plain_affine, sites

_LOSS_POINTS = 40


class _Mass(dist.Delta):
    """A Delta that is scored at its own value only, which saves three passes over the weights."""

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_density if value is self.v else super().log_prob(value)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return super().rsample(torch.Size(sample_shape)) if sample_shape else self.v


class Point(nn.Module):
    """q = a point mass. Being a plain module, it leaves Pyro's param store empty."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.matrices = nn.ParameterList(weight.clone() for weight, _ in weights)
        self.biases = nn.ParameterList(bias.clone() for _, bias in weights)

    def forward(self, *_: object) -> None:
        for name, value in sites(self.site_values()).items():
            pyro.sample(name, _Mass(value, event_dim=value.dim()))

    def site_values(self) -> Weights:
        return list(zip(self.matrices, self.biases, strict=True))

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return plain_affine(layer, hidden, weight, bias)

    def weights(self) -> Weights:
        return [(weight.detach(), bias.detach()) for weight, bias in zip(self.matrices, self.biases, strict=True)]


def initial_weights(head: Head, device: torch.device) -> Weights:
    return [
        (torch.randn(shape, device=device) / math.sqrt(3 * shape[0]), torch.zeros(shape[1], device=device))
        for shape in head.shapes
    ]


def elbo_loss(head: Head, q: Point, features: Tensor, labels: Tensor, total: float) -> Tensor:
    with pyro.validation_enabled(False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Encountered NaN")  # `require_finite` says it better
        return TraceMeanField_ELBO().differentiable_loss(partial(head, affine=q.affine), q, features, labels, total)


def batches(features: Tensor, labels: Tensor, size: int, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled passes. Compactly stored features stay in bfloat16 where the hardware is fast at it."""
    size = min(size, len(labels))
    per_pass = len(labels) // size
    widen = features.dtype == torch.bfloat16 and not has_fast_bfloat16(features.device)
    for step in range(steps):
        if step % per_pass == 0:
            order = torch.randperm(len(labels), device=labels.device)
        rows = order[step % per_pass * size :][:size]
        batch = features.index_select(0, rows)
        yield batch.float() if widen else batch, labels[rows]


def require_finite(values: Tensor, guide: Guide, remedy: str = "learning_rate") -> None:
    if not values.isfinite().all():
        raise PyrosetError(f"the {guide.name} guide's loss is not finite; lower guide.{remedy}")


def train(guide: Guide, head: Head, q: Point, features: Tensor, labels: Tensor, weight: float = 1) -> list[float]:
    """Minimise Pyro's loss over q's parameters; `weight` multiplies the likelihood."""
    total = len(labels) * weight
    steps = max(guide.min_steps, guide.epochs * len(labels) // guide.batch_size)
    optimiser = torch.optim.Adam(q.parameters(), guide.learning_rate, fused=features.device.type != "mps")
    # A short warm-up, then a straight line to zero.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min(20 * (s + 1), steps - s) / steps)
    losses, stretch = [], []
    for step, batch in enumerate(progress(batches(features, labels, guide.batch_size, steps), guide.name, steps)):
        with mixed_precision(features.device, batch[0].dtype == torch.bfloat16):
            loss = elbo_loss(head, q, *batch, total) / total
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        stretch.append(loss.detach())
        if len(stretch) * _LOSS_POINTS >= steps or step == steps - 1:
            require_finite(mean := torch.stack(stretch).mean(), guide)
            losses.append(mean.item())
            stretch.clear()
    return losses


def fit_point(guide: Guide, head: Head, features: Tensor, labels: Tensor) -> tuple[Weights, list[float]]:
    """The MAP weights, from a fresh start."""
    q = Point(initial_weights(head, features.device))
    losses = train(guide, head, q, features, labels)
    return q.weights(), losses
