"""The last layer as a problem of its own, on a fixed trunk: its mode, curvature and prior.

The bias is the last row of the weights, so θ is [H+1, K]. Everything is float64. A head that pools
novelty scores has no trunk, and is taken whole.
"""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import pyro
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.devices import float64_device
from pyroset.guides.head import Head, NetworkHead, Weights
from pyroset.guides.score_head import ScoreHead
from pyroset.predictive.posterior import Dense, Kind, Posterior

_FULL_UP_TO = 3000  # weights
_BATCH_SIZE = 4096


class Curvature(ABC):
    """The Gauss-Newton matrix of the likelihood, which for a linear layer is its Hessian, as V·diag(e)·Vᵀ."""

    eigenvalues: Tensor  # [H+1, K]

    @abstractmethod
    def rotate(self, coordinates: Tensor) -> Tensor:
        """From the eigenbasis to weights, [..., H+1, K]."""

    def apply_covariance_sqrt(self, noise: Tensor, prior_precision: float) -> Tensor:
        """Standard normal noise [..., H+1, K] to N(0, (curvature + prior_precision·I)⁻¹)."""
        return self.rotate(noise * (self.eigenvalues + prior_precision).rsqrt())

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        moved = copy.copy(self)
        vars(moved).update({name: tensor.to(device, dtype) for name, tensor in vars(self).items()})
        return moved


class FullCurvature(Curvature):
    def __init__(self, matrix: Tensor, shape: tuple[int, int]) -> None:
        self.matrix = matrix
        values, self.vectors = torch.linalg.eigh(matrix)
        self.eigenvalues = values.clamp(min=0).view(shape)

    @classmethod
    def of_linear_layer(cls, inputs: Tensor, probs: Tensor) -> Self:
        """Σ_n φφᵀ ⊗ (diag(p) − ppᵀ)."""
        width, classes = inputs.shape[1], probs.shape[1]
        matrix = inputs.new_zeros(width * classes, width * classes)
        for phi, p in zip(inputs.split(_BATCH_SIZE), probs.split(_BATCH_SIZE), strict=True):
            outer = (phi[:, :, None] * p[:, None]).flatten(1)
            matrix.addmm_(outer.T, outer, alpha=-1)
            blocks = (phi.T @ outer).view(width, width, classes)
            matrix.view(width, classes, width, classes).diagonal(dim1=1, dim2=3).add_(blocks)
        return cls(matrix, (width, classes))

    def rotate(self, coordinates: Tensor) -> Tensor:
        return (coordinates.flatten(-2) @ self.vectors.T).view(coordinates.shape)


class KroneckerCurvature(Curvature):
    """(Σ_n φφᵀ) ⊗ mean_n(diag(p) − ppᵀ)."""

    def __init__(self, inputs: Tensor, probs: Tensor) -> None:
        left, self.left = torch.linalg.eigh(inputs.T @ inputs)
        right, self.right = torch.linalg.eigh((probs.sum(0).diag() - probs.T @ probs) / len(probs))
        self.eigenvalues = left.clamp(min=0).outer(right.clamp(min=0))

    def rotate(self, coordinates: Tensor) -> Tensor:
        return self.left @ coordinates @ self.right.T


@dataclass(frozen=True, eq=False)
class LastLayer:
    """`hidden` [N, H] is the trunk's output, and `prior_precision` that of each entry of θ."""

    hidden: Tensor
    labels: Tensor
    theta: Tensor
    prior_precision: float

    @staticmethod
    def of(head: Head, weights: Weights, inputs: Tensor, labels: Tensor, max_points: int | None) -> "LastLayer":
        device = float64_device(inputs.device)
        indices = subsample(labels, max_points)
        trunk = head.point(weights)
        hidden = torch.cat([trunk.hidden(inputs[part].float())[0] for part in indices.split(_BATCH_SIZE)])
        theta = torch.cat([weights[-1][0], weights[-1][1][None]])
        problem = hidden.to(device).double(), labels[indices].to(device), theta.to(device).double()
        precision = head.prior_std(len(weights) - 1) ** -2
        return WholeHead(*problem, precision, head) if isinstance(head, ScoreHead) else LastLayer(*problem, precision)

    @property
    def head(self) -> Head:
        """The same Pyro model, with no hidden layer and this prior."""
        width = self.hidden.shape[1]
        return NetworkHead((width, self.theta.shape[1]), math.sqrt(width / self.prior_precision))

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        hidden, theta = self.hidden.to(device, dtype), self.theta.to(device, dtype)
        return replace(self, hidden=hidden, labels=self.labels.to(device), theta=theta)

    def log_joint(self, theta: Tensor) -> Tensor:
        with pyro.validation_enabled(False):
            return self.head.log_joint([(theta[:-1], theta[-1])], self.hidden, self.labels)

    def curvature(self) -> Curvature:
        inputs = F.pad(self.hidden, (0, 1), value=1.0)
        structure = FullCurvature.of_linear_layer if self.theta.numel() <= _FULL_UP_TO else KroneckerCurvature
        return structure(inputs, (inputs @ self.theta).softmax(1))

    def with_tuned_prior(self, curvature: Curvature) -> Self:
        """MacKay's fixed point for the precision that maximises the Laplace marginal likelihood."""
        values, prior_precision = curvature.eigenvalues.cpu(), self.prior_precision
        squared_norm = self.theta.square().sum().item()
        for _ in range(100):
            effective_weights = (values / (values + prior_precision)).sum().item()
            prior_precision = min(max(effective_weights / (squared_norm + 1e-12), 1e-2), 1e6)
        return replace(self, prior_precision=prior_precision)

    def at_mode(self, curvature: Curvature) -> Self:
        """L-BFGS in coordinates whitened by a nearby curvature, where it needs few steps."""
        step = torch.zeros_like(self.theta, requires_grad=True)
        optimiser = torch.optim.LBFGS([step], max_iter=50, tolerance_change=1e-4, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = -self.log_joint(self.theta + curvature.apply_covariance_sqrt(step, self.prior_precision))
            value.backward()
            return value.detach()

        optimiser.step(loss)
        theta = self.theta + curvature.apply_covariance_sqrt(step.detach(), self.prior_precision)
        return replace(self, theta=theta)

    def laplace(self, tune_prior: bool) -> tuple[Self, Curvature]:
        """The layer at its mode, and the curvature there."""
        start = self.curvature()
        layer = (self.with_tuned_prior(start) if tune_prior else self).at_mode(start)
        return layer, layer.curvature()

    def normal_draws(self, curvature: Curvature, draws: int) -> Tensor:
        noise = torch.randn(draws, *self.theta.shape, dtype=self.theta.dtype, device=self.theta.device)
        return self.theta + curvature.apply_covariance_sqrt(noise, self.prior_precision)

    @property
    def facts(self) -> dict[str, float]:
        return {"prior_precision": self.prior_precision, "points": len(self.labels)}

    def on_trunk(self, weights: Weights, thetas: Tensor, kind: Kind, chains: int = 1) -> Posterior:
        """Draws of this layer, `thetas` [T, H+1, K], on the earlier layers of `weights`."""
        thetas = thetas.float().to(weights[0][0].device)
        last = Dense(weight=thetas[:, :-1], bias=thetas[:, -1])
        return Posterior([*(Dense.shared(*pair) for pair in weights[:-1]), last], kind, chains)


@dataclass(frozen=True, eq=False)
class WholeHead(LastLayer):
    score_head: ScoreHead

    @property
    def head(self) -> Head:
        return self.score_head

    def curvature(self) -> Curvature:
        """Σ_n p(1−p)·JJᵀ, where J is the gradient of the log odds."""

        def log_odds(theta: Tensor, scores: Tensor) -> Tensor:
            return self.head.logits([(theta[:-1], theta[-1])], scores[None])[0, 1]

        gradients, values = torch.func.vmap(torch.func.grad_and_value(log_odds), (None, 0))(self.theta, self.hidden)
        jacobian, p = gradients[..., 0], values.sigmoid()
        return FullCurvature(jacobian.T * (p * (1 - p)) @ jacobian, (len(self.theta), 1))

    def with_tuned_prior(self, curvature: Curvature) -> Self:
        """This prior is a statement about novelty scores, and stays."""
        return self

    def on_trunk(self, weights: Weights, thetas: Tensor, kind: Kind, chains: int = 1) -> Posterior:
        thetas = thetas.float().to(weights[0][0].device)
        return self.head.freeze([[(theta[:-1], theta[-1])] for theta in thetas], kind, chains)


def subsample(labels: Tensor, limit: int | None) -> Tensor:
    """Indices of evenly spaced examples of each class. No random numbers, so every guide gets the same ones."""
    if limit is None or limit >= len(labels):
        return torch.arange(len(labels), device=labels.device)
    return labels.argsort(stable=True)[torch.arange(limit, device=labels.device) * len(labels) // limit]
