"""MC dropout (Gal and Ghahramani, 2016): W = diag(z)·M / keep, with z ~ Bernoulli(keep).

The masks belong to q and are not sites. In expectation Pyro's loss is the scaled negative log
likelihood plus ‖M‖² / (2σ²·keep). That is Gal's objective, not an evidence bound.
"""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import torch
from scipy.linalg import hadamard
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.head import Head, Weights
from pyroset.guides.variational import Point, initial_weights, train
from pyroset.predictive.posterior import Bucketed, Dense, Layer, Masked, Posterior

_BUCKETS = 128


@dataclass(frozen=True, kw_only=True)
class Dropout(Guide):
    """`input_rate` drops the first layer's inputs, and `hidden_rate` the last layer's.

    With `input_rate=None` it is the paper's 0.5 on the class head of the paper's recipe, and 0 elsewhere.
    """

    name = "dropout"
    input_rate: float | None = None
    hidden_rate: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, rate in (("input_rate", self.input_rate or 0), ("hidden_rate", self.hidden_rate)):
            if not isinstance(rate, Real) or not 0 <= rate < 1:
                raise PyrosetError(f"{name} must be at least 0 and below 1; got {rate!r}")

    def _fit(self, head: Head, features: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        keeps = [1.0] * len(head.shapes)
        keeps[0], keeps[-1] = 0.5 if self.input_rate is None else 1 - self.input_rate, 1 - self.hidden_rate
        q = DropoutQ(initial_weights(head, features.device), keeps)
        losses = train(self, head, q, features, labels)
        return freeze(q.weights(), keeps, draws), FitInfo(losses, Posterior.point(q.weights()))

    def _for_set_head(self) -> Self:
        return replace(self, input_rate=0.0)

    def _for_derived_inputs(self) -> Self:
        return replace(self, input_rate=self.input_rate or 0.0)


class DropoutQ(Point):
    def __init__(self, weights: Weights, keeps: list[float]) -> None:
        super().__init__(weights)
        self.keeps = keeps

    def site_values(self) -> Weights:
        return [
            (weight if keep == 1 else weight * (_mask(weight[:, :1], keep) / keep), bias)
            for (weight, bias), keep in zip(super().site_values(), self.keeps, strict=True)
        ]

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # A fresh mask for each row, on M itself: `weight` is masked already, and would drop units twice.
        keep = self.keeps[layer]
        kept = hidden if keep == 1 else hidden * _mask(hidden, keep)
        return torch.addmm(bias, kept, self.matrices[layer], alpha=1 / keep)


def _mask(like: Tensor, keep: float) -> Tensor:
    """Bernoulli(keep) to within 2⁻¹⁶. Four from each random word is several times faster than `bernoulli`."""
    words = torch.empty(math.ceil(like.numel() / 4), dtype=torch.int64, device=like.device).random_(-(2**63), None)
    uniform = words.view(torch.int16)[: like.numel()].view(like.shape)
    return (uniform <= max(round(keep * 2**16), 1) - 2**15 - 1).view(torch.uint8).to(like.dtype)


def freeze(weights: Weights, keeps: list[float], draws: int) -> Posterior:
    layers: list[Layer] = []
    for (weight, bias), keep in zip(weights, keeps, strict=True):
        if keep == 1:
            layers.append(Dense.shared(weight, bias))
        elif keep == 0.5 and not layers and len(weight) >= 2 * _BUCKETS:
            layers.append(_bucketed(weight, bias, draws))
        else:
            mask = torch.rand(draws, len(weight), device=weight.device) < keep
            layers.append(Masked(weight=weight / keep, bias=bias, mask=mask))
    return Posterior(layers, "independent")


def _bucketed(weight: Tensor, bias: Tensor, draws: int) -> Bucketed:
    inputs, groups, slots = len(weight), math.ceil(draws / _BUCKETS), math.ceil(len(weight) / _BUCKETS)
    # Fill the buckets evenly, in a random order; what is left over is padding.
    order = torch.stack([torch.cat([torch.randperm(inputs), torch.full((slots * _BUCKETS - inputs,), -1)])
                         for _ in range(groups)])  # fmt: skip
    member = order.view(groups, slots, _BUCKETS).mT
    sign = (2.0 * torch.randint(2, member.shape) - 1) * (member >= 0)
    mix = torch.tensor(hadamard(_BUCKETS), dtype=torch.float32).repeat(groups, 1)[:draws]
    parts = {"member": member.clamp(min=0), "sign": sign, "mix": mix}
    return Bucketed(weight=weight, bias=bias, **{name: part.to(weight.device) for name, part in parts.items()})
