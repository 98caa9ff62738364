"""A head as a Pyro model, and the ReLU network that every class head is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.predictive.posterior import Kind, Posterior

DEFAULT_PRIOR_SCALE = 16.0

Affine = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(layer, input, weight, bias) -> pre-activation. A guide may draw this for each example under q."""

Weights = Sequence[tuple[Tensor, Tensor]]
"""Each layer's weight [in, out] and bias [out]."""


def plain_affine(layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, hidden, weight)


class _Prior(dist.Independent):
    """N(0, scale²) on every entry of a tensor; its log density takes one pass over the weights, not five."""

    def __init__(self, shape: tuple[int, ...], scale: float, like: Tensor) -> None:
        zero = like.new_zeros((), dtype=torch.promote_types(like.dtype, torch.float32))
        super().__init__(dist.Normal(zero, zero + scale).expand(shape), len(shape))
        self._scale = scale

    def log_prob(self, value: Tensor) -> Tensor:
        constant = value.numel() * math.log(self._scale * math.sqrt(2 * math.pi))
        return value.flatten().dot(value.flatten()) * (-0.5 / self._scale**2) - constant


@dataclass(frozen=True)
class Head(ABC):
    """Normal priors on the weights, whose width `prior_scale` sets, and a categorical likelihood.

    `widths` runs from the inputs to the outputs.
    """

    widths: tuple[int, ...]
    prior_scale: float = DEFAULT_PRIOR_SCALE

    @property
    @abstractmethod
    def shapes(self) -> list[tuple[int, int]]:
        """Of each layer's weight."""

    @abstractmethod
    def prior_std(self, layer: int) -> float: ...

    @abstractmethod
    def initial_weights(self, device: torch.device) -> Weights:
        """A random start for training."""

    @abstractmethod
    def logits(self, weights: Weights, inputs: Tensor, affine: Affine = plain_affine) -> Tensor:
        """[B, K], as the likelihood takes them."""

    @abstractmethod
    def freeze(self, draws: Sequence[Weights], kind: Kind, chains: int = 1) -> Posterior:
        """What predicts with these draws."""

    def point(self, weights: Weights) -> Posterior:
        return self.freeze([weights], "point")

    def __call__(
        self,
        inputs: Tensor,
        labels: Tensor | None = None,
        n_total: float | None = None,
        affine: Affine = plain_affine,
    ) -> Tensor:
        """Logits [B, K] of `inputs` [B, D], a minibatch whose likelihood is scaled up to `n_total` examples."""
        weights = [
            (
                pyro.sample(f"weight{layer}", _Prior(shape, self.prior_std(layer), inputs)),
                pyro.sample(f"bias{layer}", _Prior(shape[1:], self.prior_std(layer), inputs)),
            )
            for layer, shape in enumerate(self.shapes)
        ]
        logits = self.logits(weights, inputs, affine)
        if labels is not None:
            if labels.shape != inputs.shape[:1]:  # Pyro would broadcast these into a wrong loss
                raise PyrosetError(f"labels must have shape [{len(inputs)}]; got {list(labels.shape)}")
            likelihood_scale = (n_total or len(labels)) / len(labels)
            with pyro.poutine.scale(scale=likelihood_scale):
                pyro.sample("label", dist.Categorical(logits=logits).to_event(1), obs=labels)
        return logits

    def log_joint(self, weights: Weights, inputs: Tensor, labels: Tensor, n_total: float | None = None) -> Tensor:
        """log p(weights) + log p(labels | inputs, weights), read off the model's own trace."""
        model = pyro.poutine.condition(self, data=sites(weights))
        return torch.as_tensor(pyro.poutine.trace(model).get_trace(inputs, labels, n_total).log_prob_sum())


@dataclass(frozen=True)
class NetworkHead(Head):
    """A ReLU network. Every weight and bias of a layer with `n` inputs has the prior N(0, prior_scale² / n)."""

    input_dropout: float = 0.0
    """The rate that the architecture puts on its inputs, for a guide that uses dropout and is given none."""
    shortlists: bool = False
    """Whether dropout's draws may leave all but an image's likeliest classes at their mean, for speed."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    def prior_std(self, layer: int) -> float:
        return self.prior_scale / math.sqrt(self.widths[layer])

    def initial_weights(self, device: torch.device) -> Weights:
        return [
            (torch.randn(shape, device=device) / math.sqrt(3 * shape[0]), torch.zeros(shape[1], device=device))
            for shape in self.shapes
        ]

    def logits(self, weights: Weights, inputs: Tensor, affine: Affine = plain_affine) -> Tensor:
        hidden = inputs
        for layer, (weight, bias) in enumerate(weights):
            hidden = affine(layer, hidden.relu() if layer else hidden, weight, bias)
        return hidden.to(weight.dtype)

    def freeze(self, draws: Sequence[Weights], kind: Kind, chains: int = 1) -> Posterior:
        return Posterior.stacked(draws, kind, chains)


def sites(weights: Weights) -> dict[str, Tensor]:
    """The weights under the names that the model samples them by."""
    return {
        f"{kind}{layer}": value
        for layer, pair in enumerate(weights)
        for kind, value in zip(("weight", "bias"), pair, strict=True)
    }
