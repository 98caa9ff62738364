"""The last layer as a problem of its own, on a fixed trunk: its mode, its prior, and a normal that is fitted to it.

The bias is the last row of the weights, so θ is [H+1, K]. A head that pools novelty scores has no trunk, and is
taken whole.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pyro
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.devices import float64_device
from pyroset.guides.curvature import Curvature, converted, curvature_of
from pyroset.guides.head import Head, NetworkHead, Weights
from pyroset.predictive.posterior import Dense, Kind, Posterior

_BATCH_SIZE = 4096
_TUNING_ROUNDS, _SETTLED = 4, 0.2  # the latter is a change of the log precision
_PAIRS, _FEWER_PAIRS, _MANY_OUTPUTS = 8, 2, 1_000_000  # of draws; the last is of images times classes


class Normal(NamedTuple):
    """Of θ: N(centre, (curvature + prior_precision·I)⁻¹)."""

    centre: Tensor
    curvature: Curvature
    prior_precision: float

    def from_white(self, white: Tensor) -> Tensor:
        """Coordinates [..., H+1, K] in which it is standard, to θ."""
        return self.centre + self.curvature.rotate(white * (self.curvature.eigenvalues + self.prior_precision).rsqrt())

    def noise(self, *shape: int) -> Tensor:
        """Standard normal. It is drawn among the weights, since rounding decides which eigenvectors are found."""
        return self.curvature.rotate_back(self.centre.new_empty(*shape, *self.centre.shape).normal_())

    def to(self, device: torch.device, dtype: torch.dtype) -> "Normal":
        return Normal(converted(self.centre, device, dtype), self.curvature.to(device, dtype), self.prior_precision)


@dataclass(frozen=True, eq=False)
class LastLayer:
    """`head` is the same Pyro model with no hidden layer, and `hidden` [N, H] is the output of the `trunk`."""

    head: Head
    trunk: Weights
    hidden: Tensor
    labels: Tensor
    theta: Tensor

    @classmethod
    def of(cls, head: Head, weights: Weights, inputs: Tensor, labels: Tensor, max_points: int | None = None) -> Self:
        """In float64."""
        device, indices, point = float64_device(inputs.device), subsample(labels, max_points), head.point(weights)
        hidden = torch.cat([point.hidden(inputs[part].float())[0] for part in indices.split(_BATCH_SIZE)])
        theta = torch.cat([weights[-1][0], weights[-1][1][None]])
        return cls(head.last_layer(), weights[:-1], hidden, labels[indices], theta).to(device, torch.float64)

    @property
    def prior_precision(self) -> float:
        """Of each entry of θ. For a prior that is not normal, this is only a guide to its scale."""
        return self.head.prior_std(0) ** -2

    def with_prior_precision(self, precision: float) -> Self:
        scale = self.head.prior_scale * math.sqrt(self.prior_precision / precision)
        return replace(self, head=replace(self.head, prior_scale=scale))

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        hidden, theta = converted(self.hidden, device, dtype), converted(self.theta, device, dtype)
        return replace(self, hidden=hidden, labels=self.labels.to(device), theta=theta)

    def log_joint(self, theta: Tensor) -> Tensor:
        with pyro.validation_enabled(False):
            return self.head.log_joint(as_weights(theta), self.hidden, self.labels)

    def normal(self) -> Normal:
        """About θ, with the curvature there."""
        return Normal(self.theta, curvature_of(self.head, self.theta, self.hidden), self.prior_precision)

    def at_mode(self, nearby: Normal) -> Self:
        start = Normal(self.theta, nearby.curvature, self.prior_precision)
        return replace(self, theta=_maximise(lambda theta: [self.log_joint(theta)], start, steps=50))

    def recentred(self, normal: Normal) -> Normal:
        """With the centre that maximises the evidence lower bound, given the covariance.

        Where the classes can be separated, the posterior is skewed, and the mode lies at its edge. Half of a normal
        about the mode then misclassifies training images, and its predictions are far too unsure.
        """
        layer, quick = self.to(self.hidden.device, torch.float32), normal.to(self.hidden.device, torch.float32)
        pairs = _PAIRS if len(self.labels) * self.theta.shape[1] <= _MANY_OUTPUTS else _FEWER_PAIRS
        offsets = quick.from_white(quick.noise(pairs)) - quick.centre

        def terms(centre: Tensor) -> Iterable[Tensor]:
            return (layer.log_joint(centre + x) / (2 * pairs) for x in (*offsets, *-offsets))

        return normal._replace(centre=_maximise(terms, quick, steps=25).to(normal.centre))

    def laplace(self, *, tune_prior: bool, recentre: bool = True) -> tuple[Self, Normal]:
        """The layer at its mode, and the normal with the curvature there. Only a network's normal prior is tuned."""
        is_tunable = tune_prior and self.head.prior is None and isinstance(self.head, NetworkHead)
        layer, normal = self, self.normal()
        for rounds_left in reversed(range(_TUNING_ROUNDS if is_tunable else 1)):
            layer = layer.at_mode(normal)
            normal = layer.recentred(layer.normal()) if recentre else layer.normal()
            if not rounds_left or abs(math.log((tuned := best_precision(normal)) / normal.prior_precision)) < _SETTLED:
                break
            layer = layer.with_prior_precision(tuned)
        return layer, normal

    def nll(self, thetas: Tensor) -> float:
        """Of the training labels, under the mean of the predictions of `thetas` [T, H+1, K]."""
        hidden = self.hidden.float()
        losses = (
            F.cross_entropy(self.head.logits(as_weights(x), hidden), self.labels, reduction="none")
            for x in thetas.float()
        )
        return math.log(len(thetas)) - torch.stack([-x for x in losses]).logsumexp(0).mean().item()

    @property
    def facts(self) -> dict[str, float]:
        return {"prior_precision": self.prior_precision, "points": len(self.labels)}

    def freeze(self, thetas: Tensor, kind: Kind, chains: int = 1) -> Posterior:
        """The whole head, with draws `thetas` [T, H+1, K] of this layer."""
        return self.on_trunk(self.head.freeze([as_weights(theta) for theta in thetas.float()], kind, chains))

    def on_trunk(self, last: Posterior) -> Posterior:
        """On the trunk's device, if there is one."""
        last = last.to(self.trunk[0][0].device) if self.trunk else last
        return Posterior([*(Dense.shared(*pair) for pair in self.trunk), *last.layers], last.kind, last.chains)


def as_weights(theta: Tensor) -> Weights:
    return [(theta[:-1], theta[-1])]


def best_precision(normal: Normal) -> float:
    """MacKay's fixed point for the prior precision that maximises the marginal likelihood, with the centre held."""
    values, precision = normal.curvature.eigenvalues.cpu(), normal.prior_precision
    squared_norm = normal.centre.square().sum().item()
    for _ in range(100):
        effective_weights = (values / (values + precision)).sum().item()
        precision = min(max(effective_weights / (squared_norm + 1e-12), 1e-2), 1e6)
    return precision


def _maximise(terms: Callable[[Tensor], Iterable[Tensor]], nearby: Normal, steps: int) -> Tensor:
    """The θ with the greatest sum of `terms`. L-BFGS needs few steps in the coordinates of a `nearby` normal."""
    white = torch.zeros_like(nearby.centre, requires_grad=True)
    optimiser = torch.optim.LBFGS([white], max_iter=steps, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        theta, total = nearby.from_white(white), white.new_zeros(())
        for term in terms(leaf := theta.detach().requires_grad_()):  # one at a time, to save memory
            term.neg().backward()
            total -= term.detach()
        theta.backward(leaf.grad)
        return total

    optimiser.step(loss)
    return nearby.from_white(white.detach())


def subsample(labels: Tensor, limit: int | None) -> Tensor:
    """Indices of evenly spaced examples of each class. No random numbers, so every guide gets the same ones."""
    if limit is None or limit >= len(labels):
        return torch.arange(len(labels), device=labels.device)
    return labels.argsort(stable=True)[torch.arange(limit, device=labels.device) * len(labels) // limit]
