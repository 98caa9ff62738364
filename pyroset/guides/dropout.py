"""MC dropout (Gal and Ghahramani, 2016): W = diag(z)·M / p, with z ~ Bernoulli(p) for the keep probability p.

The masks belong to q and are not sites. In expectation Pyro's loss is the scaled negative log
likelihood plus ‖M‖² / (2σ²·p). That is Gal's objective, not an evidence bound.
"""

import math
from dataclasses import dataclass, replace
from numbers import Real

import torch
from scipy.linalg import hadamard
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.head import Head, NetworkHead, Weights
from pyroset.guides.score_head import ScoreHead
from pyroset.guides.variational import PointQ, fit_point, train
from pyroset.predictive.posterior import Bucketed, Dense, Layer, Masked, Posterior, Shortlisted

_BUCKETS = 128


@dataclass(frozen=True, kw_only=True)
class Dropout(Guide):
    """`input_rate` drops the first layer's inputs, and `hidden_rate` the last layer's, or whole novelty scores.

    With `input_rate=None` it is the head's own: 0.5 for a class head that reads features, and else 0.
    """

    name = "dropout"
    width_settings = ("input_rate", "hidden_rate")

    input_rate: float | None = None
    hidden_rate: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, rate in (("input_rate", self.input_rate or 0), ("hidden_rate", self.hidden_rate)):
            if not isinstance(rate, Real) or not 0 <= rate < 1:
                raise PyrosetError(f"{name} must be at least 0 and below 1; got {rate!r}")

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        if isinstance(head, ScoreHead):
            dropping = replace(head, score_dropout=self.hidden_rate)
            weights, losses = fit_point(self, dropping, inputs, labels)
            return dropping.freeze([weights] * draws, "independent"), FitInfo(losses, head.point(weights))
        assert isinstance(head, NetworkHead)
        keep_probs = [1.0] * len(head.shapes)  # of each layer's inputs
        keep_probs[0] = 1 - (head.input_dropout if self.input_rate is None else self.input_rate)
        keep_probs[-1] = 1 - self.hidden_rate
        q = DropoutQ(head.initial_weights(inputs.device), keep_probs)
        losses = train(self, head, q, inputs, labels)
        layers = frozen_layers(q.weights(), keep_probs, draws, head.shortlists)
        return head.assemble(layers, "independent"), FitInfo(losses, head.point(q.weights()))


class DropoutQ(PointQ):
    def __init__(self, weights: Weights, keep_probs: list[float]) -> None:
        super().__init__(weights)
        self.keep_probs = keep_probs

    def site_values(self) -> Weights:
        return [
            (weight if keep_prob == 1 else weight * (_mask(weight[:, :1], keep_prob) / keep_prob), bias)
            for (weight, bias), keep_prob in zip(super().site_values(), self.keep_probs, strict=True)
        ]

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # A fresh mask for each example, on M itself: `weight` is masked already, and would drop units twice.
        keep_prob = self.keep_probs[layer]
        kept = hidden if keep_prob == 1 else hidden * _mask(hidden, keep_prob)
        return torch.addmm(bias, kept, self.matrices[layer], alpha=1 / keep_prob)


def _mask(like: Tensor, keep_prob: float) -> Tensor:
    """Bernoulli(keep_prob), in the shape and dtype of `like`."""
    if like.device.type != "cpu":  # MPS refuses the random words below
        return (torch.rand(like.shape, device=like.device) < keep_prob).to(like.dtype)
    # Four 16-bit uniforms from each random word is several times faster than `bernoulli` on the CPU.
    words = torch.empty(math.ceil(like.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    uniform = words.view(torch.int16)[: like.numel()].view(like.shape)
    return (uniform <= max(round(keep_prob * 2**16), 1) - 2**15 - 1).view(torch.uint8).to(like.dtype)


def frozen_layers(weights: Weights, keep_probs: list[float], draws: int, shortlists: bool = False) -> list[Layer]:
    layers: list[Layer] = []
    for (weight, bias), keep_prob in zip(weights, keep_probs, strict=True):
        if keep_prob == 1:
            layers.append(Dense.shared(weight, bias))
        elif keep_prob == 0.5 and not layers and len(weight) >= 2 * _BUCKETS:
            layers.append(_bucketed(weight, bias, draws))
        else:
            mask = torch.rand(draws, len(weight), device=weight.device) < keep_prob
            kind = Shortlisted if shortlists and len(layers) == len(weights) - 1 else Masked
            layers.append(kind(weight=weight / keep_prob, bias=bias, mask=mask))
    return layers


def _bucketed(weight: Tensor, bias: Tensor, draws: int) -> Bucketed:
    """Each group of draws fills its buckets evenly, in a random order. The slots left over are padding."""
    n_inputs, groups, slots = len(weight), math.ceil(draws / _BUCKETS), math.ceil(len(weight) / _BUCKETS)
    padding = torch.full((slots * _BUCKETS - n_inputs,), -1)
    order = torch.stack([torch.cat([torch.randperm(n_inputs), padding]) for _ in range(groups)])
    member = order.view(groups, slots, _BUCKETS).mT
    sign = (2.0 * torch.randint(2, member.shape) - 1) * (member >= 0)
    mix = torch.tensor(hadamard(_BUCKETS), dtype=torch.float32).repeat(groups, 1)[:draws]
    parts = {"member": member.clamp(min=0), "sign": sign, "mix": mix}
    return Bucketed(weight=weight, bias=bias, **{name: part.to(weight.device) for name, part in parts.items()})
