"""MC dropout (Gal and Ghahramani, 2016): W = diag(z)·M / p, with z ~ Bernoulli(p) for the keep probability p.

The masks belong to q and are not sites. In expectation Pyro's loss is the scaled negative log likelihood plus
‖M‖² / (2σ²·p), less the masks' entropy. That is Gal's objective: an ELBO but for a constant, which is infinite. A
rate is learnt under it by relaxing the masks (concrete dropout: Gal, Hron and Kendall, 2017).
"""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import pyro
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError
from pyroset.guides.base import FitInfo, Guide, positive
from pyroset.guides.head import Head, NetworkHead, Weights
from pyroset.guides.score_head import ScoreHead
from pyroset.guides.variational import PointQ, train
from pyroset.predictive.posterior import Bucketed, Dense, Layer, Masked, Posterior, Shortlisted

_BUCKETS = 128
_FIRST_RATE, _RELAXATION, _LEAST_RATE = 0.25, 0.1, 0.005
_RELAXED_MASKS = 64  # that a batch's examples share
_RATE_LR_MULTIPLIER = 20.0  # a network's log odds have further to travel than its weights


@dataclass(frozen=True, kw_only=True)
class Dropout(Guide):
    """`input_rate` drops the first layer's inputs, and `hidden_rate` the last layer's, or whole novelty scores.

    A rate of None is learnt under the robust recipe, where `temperature` weighs the entropy of the class head's masks.
    Under the paper's it is fixed: 0.5 for the class head's inputs, and 0.25 for the last layer's.
    """

    name = "dropout"
    width_settings = ("input_rate", "hidden_rate")

    input_rate: float | None = None
    hidden_rate: float | None = None
    temperature: float = positive(0.3)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, rate in (("input_rate", self.input_rate), ("hidden_rate", self.hidden_rate)):
            if rate is not None and (not isinstance(rate, Real) or not 0 <= rate < 1):
                raise PyrosetError(f"{name} must be at least 0 and below 1; got {rate!r}")

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        start = head.initial_weights(inputs.device)
        if isinstance(head, ScoreHead):
            n_scores, rate = len(head.views) - 1, self.hidden_rate
            masks = (
                ConcreteMasks(n_scores, _FIRST_RATE, temperature=1, speed=2) if rate is None else Masks(n_scores, rate)
            )
            q: PointQ = DroppingQ(start, [masks.to(inputs.device)])
            losses = train(self, replace(head, keep=masks), q, inputs, labels)
            posterior = replace(head, keep=masks.eval()).freeze([q.weights()] * draws, "independent")
            return posterior, FitInfo(losses, head.point(q.weights()), {"hidden_rate": 1 - float(masks.keep_prob)})
        assert isinstance(head, NetworkHead)
        layers = [Masks(n_inputs, 0.0) for n_inputs, _ in head.shapes]
        layers[0] = self._masks(head.widths[0], self.input_rate, head.input_dropout, learns=head.learns_rates)
        layers[-1] = self._masks(head.widths[-2], self.hidden_rate, _FIRST_RATE, learns=head.learns_rates)
        q = DropoutQ(start, layers).to(inputs.device)
        losses = train(self, head, q, inputs, labels)
        keep_probs = [float(x.eval().keep_prob) for x in layers]
        frozen = frozen_layers(q.weights(), keep_probs, draws, head.shortlists, is_learnt=layers[0].is_learnt)
        rates = {"input_rate": 1 - keep_probs[0], "hidden_rate": 1 - keep_probs[-1]}
        return head.assemble(frozen, "independent"), FitInfo(losses, head.point(q.weights()), rates)

    def _masks(self, width: int, given: float | None, own: float, *, learns: bool) -> "Masks":
        if given is None and learns and own:
            return ConcreteMasks(width, own, self.temperature, _RATE_LR_MULTIPLIER)
        return Masks(width, own if given is None else given)


class Masks(nn.Module):
    """Bernoulli masks [n, width] at a fixed rate."""

    like: Tensor
    is_learnt = False

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.register_buffer("like", torch.empty(width), persistent=False)
        self.rate = rate

    @property
    def keep_prob(self) -> Any:
        return 1 - self.rate

    def forward(self, n: int) -> Tensor:
        return _mask(self.like.expand(n, -1), float(self.keep_prob))


class ConcreteMasks(Masks):
    """In training they lie between 0 and 1, so that the rate has a gradient."""

    is_learnt = True

    def __init__(self, width: int, rate: float, temperature: float, speed: float) -> None:
        super().__init__(width, rate)
        self.temperature, self.speed = temperature, speed
        self.log_odds = nn.Parameter(torch.tensor(math.log(rate / (1 - rate)) / speed))

    @property
    def keep_prob(self) -> Tensor:
        keep_prob = (1 - _LEAST_RATE) * (-self.speed * self.log_odds).sigmoid()
        return keep_prob if self.training else keep_prob.detach()

    def penalty(self) -> Tensor:
        """The part of log q that depends on the rate."""
        p = self.keep_prob
        return self.temperature * len(self.like) * (p * p.log() + (1 - p) * (1 - p).log())

    def forward(self, n: int) -> Tensor:
        if not self.training:
            return super().forward(n)
        noise = torch.rand(min(n, _RELAXED_MASKS), len(self.like), device=self.like.device).logit(1e-6)
        masks = ((self.keep_prob.logit() + noise) / _RELAXATION).sigmoid()
        return masks.repeat(math.ceil(n / len(masks)), 1)[:n]


class DroppingQ(PointQ):
    """A point, and masks that the head applies itself."""

    def __init__(self, weights: Weights, masks: list[Masks]) -> None:
        super().__init__(weights)
        self.masks: Any = nn.ModuleList(masks)

    def forward(self, *_: object) -> None:
        super().forward()
        if penalties := [x.penalty() for x in self.masks if x.is_learnt]:
            pyro.factor("masks", torch.stack(penalties).sum(), has_rsample=True)


class DropoutQ(DroppingQ):
    def site_values(self) -> Weights:
        """Under a normal prior, these have the mean log density of the masked weights."""
        return [
            (weight * masks.keep_prob**-0.5, bias)
            for (weight, bias), masks in zip(super().site_values(), self.masks, strict=True)
        ]

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        masks = self.masks[layer]
        kept = hidden * masks(len(hidden)).to(hidden.dtype) if masks.rate else hidden
        return kept @ self.matrices[layer] / masks.keep_prob + bias


def _mask(like: Tensor, keep_prob: float) -> Tensor:
    """Bernoulli(keep_prob), in the shape and dtype of `like`."""
    if like.device.type != "cpu":  # MPS refuses the random words below
        return (torch.rand(like.shape, device=like.device) < keep_prob).to(like.dtype)
    # Four 16-bit uniforms from each random word is several times faster than `bernoulli` on the CPU.
    words = torch.empty(math.ceil(like.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    uniform = words.view(torch.int16)[: like.numel()].view(like.shape)
    return (uniform <= max(round(keep_prob * 2**16), 1) - 2**15 - 1).view(torch.uint8).to(like.dtype)


def frozen_layers(
    weights: Weights, keep_probs: list[float], draws: int, shortlists: bool = False, *, is_learnt: bool = False
) -> list[Layer]:
    layers: list[Layer] = []
    for (weight, bias), keep_prob in zip(weights, keep_probs, strict=True):
        if keep_prob == 1:
            layers.append(Dense.shared(weight, bias))
        elif (keep_prob == 0.5 or is_learnt) and not layers and len(weight) >= 2 * _BUCKETS:
            layers.append(_bucketed(weight, bias, draws, keep_prob))
        else:
            mask = torch.rand(draws, len(weight), device=weight.device) < keep_prob
            kind = Shortlisted if shortlists and len(layers) == len(weights) - 1 else Masked
            layers.append(kind(weight=weight / keep_prob, bias=bias, mask=mask))
    return layers


def _bucketed(weight: Tensor, bias: Tensor, draws: int, keep_prob: float) -> Bucketed:
    """Each group of draws fills its buckets evenly, in a random order. The slots left over are padding."""
    n_inputs, groups, slots = len(weight), math.ceil(draws / _BUCKETS), math.ceil(len(weight) / _BUCKETS)
    padding = torch.full((slots * _BUCKETS - n_inputs,), -1)
    order = torch.stack([torch.cat([torch.randperm(n_inputs), padding]) for _ in range(groups)])
    member = order.view(groups, slots, _BUCKETS).mT
    sign = (2.0 * torch.randint(2, member.shape) - 1) * (member >= 0)
    mix = torch.tensor(hadamard(_BUCKETS), dtype=torch.float32).repeat(groups, 1)[:draws]
    parts = {"member": member.clamp(min=0), "sign": sign, "mix": mix * math.sqrt(1 / keep_prob - 1)}
    return Bucketed(weight=weight, bias=bias, **{name: part.to(weight.device) for name, part in parts.items()})
