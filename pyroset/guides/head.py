"""A head as a Pyro model, and the ReLU network that every class head is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.distributions import Distribution

from pyroset.base.errors import PyrosetError
from pyroset.guides.priors import NormalPrior, ScaledPrior
from pyroset.predictive.posterior import Dense, Kind, Layer, NoisyLogits, Posterior, log_mean_softmax

DEFAULT_PRIOR_SCALE = 16.0
_NOISE_DRAWS = 32

T = TypeVar("T")

Affine = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(layer, input, weight, bias) -> pre-activation. A guide may draw this for each example under q."""

Weights = Sequence[tuple[Tensor, Tensor]]
"""Each layer's weight [in, out] and bias [out]."""


def plain_affine(layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, hidden, weight)


def _affine_by_output(layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same, with the examples along the fast axis: quicker for few outputs, and one product for many chains."""
    return (weight.T @ hidden.T + bias[:, None]).T


@dataclass(frozen=True)
class Head(ABC):
    """Independent priors on the weights, and a categorical likelihood. `widths` runs from the inputs to the outputs.

    A weight is its layer's `prior_std`, which `prior_scale` sets, times a draw of `prior` or a standard normal.
    """

    widths: tuple[int, ...]
    prior_scale: float = DEFAULT_PRIOR_SCALE
    prior: Distribution | None = field(default=None, kw_only=True)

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

    def last_layer(self) -> Self:
        """The same model, on the output of its hidden layers."""
        return self

    def sample_prior(self, like: Tensor) -> Weights:
        """At the sites of the model, on the device of `like`."""

        def sample(name: str, shape: tuple[int, ...], scale: float) -> Tensor:
            if self.prior is None:
                return pyro.sample(name, NormalPrior(shape, scale, like))
            return pyro.sample(name, ScaledPrior(self.prior, shape, scale, like))

        return [
            (sample(f"weight{layer}", shape, scale := self.prior_std(layer)), sample(f"bias{layer}", shape[1:], scale))
            for layer, shape in enumerate(self.shapes)
        ]

    def __call__(
        self, inputs: Tensor, labels: Tensor | None = None, n_total: float | None = None, affine: Affine = plain_affine
    ) -> Tensor:
        """Logits [B, K] of `inputs` [B, D], a minibatch whose likelihood is scaled up to `n_total` examples."""
        logits = self.logits(self.sample_prior(inputs), inputs, affine)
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
        trace = pyro.poutine.trace(model).get_trace(inputs, labels, n_total, _affine_by_output)
        return torch.as_tensor(trace.log_prob_sum())


@dataclass(frozen=True)
class NetworkHead(Head):
    """A ReLU network. The prior of every weight and bias of a layer with `n` inputs has the scale prior_scale / √n."""

    input_dropout: float = 0.0
    """The rate that the architecture puts on its inputs, for a guide that uses dropout and is given none."""
    learns_rates: bool = False
    """Whether that rate and the last layer's are only where dropout starts."""
    shortlists: bool = False
    """Whether dropout's draws may leave all but an image's likeliest classes at their mean, for speed."""
    heteroscedastic: bool = False
    """Whether the last layer also gives the scale of a normal noise on each logit (Kendall and Gal, 2017)."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise([*self.widths[:-1], self.widths[-1] * (2 if self.heteroscedastic else 1)]))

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
        return self.link(hidden.to(weight.dtype))

    def link(self, outputs: Tensor) -> Tensor:
        """From the last layer's outputs to the logits."""
        return log_mean_softmax(outputs, _logit_noise(self.widths[-1]).to(outputs)) if self.heteroscedastic else outputs

    def last_layer(self) -> Self:
        return replace(self, widths=self.widths[-2:], input_dropout=0.0)

    def freeze(self, draws: Sequence[Weights], kind: Kind, chains: int = 1) -> Posterior:
        return self.assemble([Dense.stacked(layer) for layer in zip(*draws, strict=True)], kind, chains)

    def assemble(self, layers: Sequence[Layer], kind: Kind, chains: int = 1) -> Posterior:
        """What predicts with these frozen layers, one for each of `shapes`."""
        if self.heteroscedastic:
            layers = [*layers, NoisyLogits(noise=_logit_noise(self.widths[-1]).to(layers[0].bias, copy=True))]
        return Posterior(layers, kind, chains)


@cache
def _logit_noise(n_classes: int) -> Tensor:
    """[S, K] The same quantiles of a standard normal for each class, in an order of its own, and in opposite pairs.

    Fixed noise makes the likelihood a plain function of the weights, which every guide can fit.
    """
    half = np.tile(ndtri((np.arange(_NOISE_DRAWS // 2) + 0.5) / _NOISE_DRAWS)[:, None], n_classes)
    random = np.random.default_rng(0)
    half = random.permuted(half, axis=0) * random.choice([-1, 1], half.shape)
    return torch.from_numpy(np.concatenate([half, -half]))


def in_pairs(values: Sequence[Tensor]) -> Weights:
    """From weight, bias, weight, bias and so on."""
    return list(zip(values[::2], values[1::2], strict=True))


def sites(weights: Sequence[tuple[T, T]]) -> dict[str, T]:
    """The weights under the names that the model samples them by."""
    return {
        f"{kind}{layer}": value
        for layer, pair in enumerate(weights)
        for kind, value in zip(("weight", "bias"), pair, strict=True)
    }
