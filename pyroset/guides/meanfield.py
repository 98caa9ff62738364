"""Independent normal weights, with an analytic KL and local reparameterisation (Kingma et al., 2015).

The loss is the scaled negative log likelihood plus temperature · KL(q ‖ prior): an ELBO only at temperature 1.
"""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyroset.guides.base import FitInfo, Guide, positive
from pyroset.guides.head import Head, NetworkHead, Weights, sites
from pyroset.guides.variational import PointQ, fit_point, train
from pyroset.predictive.posterior import Gaussian, Posterior

_SCALE_LR_MULTIPLIER = 5.0  # log scales have further to travel than means, at the same learning rate


@dataclass(frozen=True, kw_only=True)
class MeanField(Guide):
    """Starts at the MAP weights, with scales of `initial_scale` times the prior's."""

    name = "meanfield"
    width_settings = ("temperature", "initial_scale")

    temperature: float = positive(0.1)
    initial_scale: float = positive(0.05)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        start, _ = fit_point(self, head, inputs, labels)
        q = MeanFieldQ(start, [self.initial_scale * head.prior_std(layer) for layer in range(len(start))])
        losses = train(self, head, q, inputs, labels, likelihood_scale=1 / self.temperature)
        return q.freeze(head, draws), FitInfo(losses, head.point(start))


class MeanFieldQ(PointQ):
    def __init__(self, means: Weights, scales: list[float]) -> None:
        super().__init__(means)
        self.log_scales = nn.ParameterList(
            torch.full_like(mean, math.log(scale) / _SCALE_LR_MULTIPLIER)
            for pair, scale in zip(means, scales, strict=True)
            for mean in pair
        )

    def scales(self, layer: int) -> tuple[Tensor, Tensor]:
        weight, bias = ((_SCALE_LR_MULTIPLIER * self.log_scales[2 * layer + i]).exp() for i in (0, 1))
        return weight, bias

    def forward(self, *_: object) -> None:
        scales = sites([self.scales(layer) for layer in range(len(self.matrices))])
        for name, mean in sites(self.site_values()).items():
            pyro.sample(name, dist.Normal(mean, scales[name]).to_event(mean.dim()))

    def affine(self, layer: int, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        weight_scale, bias_scale = self.scales(layer)
        mean = torch.addmm(self.biases[layer], hidden, self.matrices[layer])
        variance = torch.addmm(bias_scale.square(), hidden.square(), weight_scale.square())
        return mean + variance.sqrt() * torch.randn_like(mean)

    @torch.no_grad()
    def freeze(self, head: Head, draws: int) -> Posterior:
        """A network's draws of the weights would be large, so it keeps their variances instead."""
        if not isinstance(head, NetworkHead):
            return head.freeze([self._draw() for _ in range(draws)], "independent")
        layers = []
        for layer, (weight, bias) in enumerate(self.weights()):
            weight_scale, bias_scale = self.scales(layer)
            noise = torch.randn(draws, len(bias), device=bias.device)
            variances = {"weight_variance": weight_scale.square(), "bias_variance": bias_scale.square()}
            layers.append(Gaussian(weight=weight, bias=bias, noise=noise, **variances))
        return head.assemble(layers, "independent")

    def _draw(self) -> Weights:
        scales = map(self.scales, range(len(self.matrices)))
        return [(torch.normal(w, s), torch.normal(b, t)) for (w, b), (s, t) in zip(self.weights(), scales, strict=True)]
