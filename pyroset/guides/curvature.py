"""The Gauss-Newton matrix of the likelihood of a head that has one layer, whose weights and bias are θ [H+1, K]."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.guides.head import Head, NetworkHead

_FULL_UP_TO = 3000  # weights
_BATCH_SIZE = 4096


def converted(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """It travels as the narrower of its two types, since MPS can neither give nor take float64."""
    return tensor.to(device).to(dtype) if dtype.itemsize > tensor.itemsize else tensor.to(dtype).to(device)


class Curvature(ABC):
    """As V·diag(e)·Vᵀ. For a plain linear layer it is the Hessian."""

    eigenvalues: Tensor  # [H+1, K]

    @abstractmethod
    def rotate(self, coordinates: Tensor) -> Tensor:
        """From the eigenbasis to weights, [..., H+1, K]."""

    @abstractmethod
    def rotate_back(self, weights: Tensor) -> Tensor: ...

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        moved = copy.copy(self)
        vars(moved).update({name: converted(tensor, device, dtype) for name, tensor in vars(self).items()})
        return moved


class FullCurvature(Curvature):
    def __init__(self, matrix: Tensor, shape: tuple[int, int]) -> None:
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

    def rotate_back(self, weights: Tensor) -> Tensor:
        return (weights.flatten(-2) @ self.vectors).view(weights.shape)


class KroneckerCurvature(Curvature):
    """(Σ_n φφᵀ) ⊗ the mean Fisher information of the layer's outputs."""

    def __init__(self, inputs: Tensor, fisher: Tensor) -> None:
        left, self.left = torch.linalg.eigh(inputs.T @ inputs)
        right, self.right = torch.linalg.eigh(fisher)
        self.eigenvalues = left.clamp(min=0).outer(right.clamp(min=0))

    @classmethod
    def of_linear_layer(cls, inputs: Tensor, probs: Tensor) -> Self:
        return cls(inputs, (probs.sum(0).diag() - probs.T @ probs) / len(probs))

    def rotate(self, coordinates: Tensor) -> Tensor:
        return self.left @ coordinates @ self.right.T

    def rotate_back(self, weights: Tensor) -> Tensor:
        return self.left.T @ weights @ self.right


def curvature_of(head: Head, theta: Tensor, hidden: Tensor) -> Curvature:
    if not isinstance(head, NetworkHead):
        return _of_log_odds(head, theta, hidden)
    inputs = F.pad(hidden, (0, 1), value=1.0)
    if head.heteroscedastic:
        gradients = (_fisher_factors(head, x) for x in (inputs @ theta).split(1 + _BATCH_SIZE // head.widths[-1] ** 2))
        return KroneckerCurvature(inputs, sum((x.T @ x for x in gradients), theta.new_zeros(())) / len(inputs))
    structure = FullCurvature if theta.numel() <= _FULL_UP_TO else KroneckerCurvature
    return structure.of_linear_layer(inputs, (inputs @ theta).softmax(1))


def _of_log_odds(head: Head, theta: Tensor, inputs: Tensor) -> Curvature:
    """Of a head with two outcomes: Σ_n p(1−p)·JJᵀ, where J is the gradient of the log odds."""

    def log_odds(theta: Tensor, scores: Tensor) -> Tensor:
        return head.logits([(theta[:-1], theta[-1])], scores[None])[0, 1]

    gradients, values = torch.func.vmap(torch.func.grad_and_value(log_odds), (None, 0))(theta, inputs)
    jacobian, p = gradients[..., 0], values.sigmoid()
    return FullCurvature(jacobian.T * (p * (1 - p)) @ jacobian, (len(theta), 1))


def _fisher_factors(head: NetworkHead, outputs: Tensor) -> Tensor:
    """[N·K, outputs] The gradients of 2√p, whose outer products sum to the Fisher information."""
    return torch.func.vmap(torch.func.jacrev(lambda x: 2 * (head.link(x).log_softmax(-1) / 2).exp()))(outputs).flatten(
        0, 1
    )
