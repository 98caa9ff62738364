"""The weights behind frozen draws, which keep them in whatever form predicts fastest."""

import torch
from torch import Tensor

from pyroset.predictive.posterior import Bucketed, Dense, Gaussian, Layer, Masked, Posterior, SoftMaximum


def weight_draws(layer: Layer) -> tuple[Tensor, Tensor]:
    """[T, inputs, outputs] and [T, outputs]. A `Gaussian` layer keeps no such draws, so they are made here."""
    weight, bias, draws = layer.weight, layer.bias, layer.sizes["draws"]
    if isinstance(layer, Masked):
        weight = layer.mask[:, :, None] * weight
    elif isinstance(layer, Bucketed):
        weight = _doubled_masks(layer)[:, :, None] * weight
    elif isinstance(layer, Gaussian):
        weight = weight + layer.weight_variance.sqrt() * torch.randn(draws, *weight.shape, device=weight.device)
        bias = bias + layer.bias_variance.sqrt() * torch.randn(draws, *bias.shape, device=bias.device)
    return weight, bias.expand(draws, -1)


def _doubled_masks(layer: Bucketed) -> Tensor:
    """[T, inputs] 2 where a draw keeps the input, and 0 where it drops it."""
    groups = zip(layer.member, layer.sign, layer.mix.split(layer.sizes["buckets"]), strict=True)
    return torch.cat(
        [
            mix.new_ones(len(mix), len(layer.weight)).index_add_(
                1, member.flatten(), (mix[..., None] * sign).flatten(1)
            )
            for member, sign, mix in groups
        ]
    )


def mean_network(posterior: Posterior) -> Posterior:
    """One network at the centre of the draws. Chains and members may lie in different modes, so it takes the first."""
    count = 1 if posterior.kind == "members" else posterior.draws // posterior.chains

    def mean(draws: Tensor) -> Tensor:
        return draws[:count].float().mean(0, keepdim=True)

    def of(layer: Layer) -> Layer:
        if isinstance(layer, SoftMaximum):
            log_weight = mean(layer.log_weight.exp()).clamp(min=1e-30).log()
            return type(layer)(**{name: mean(x) for name, x in layer.named_buffers()} | {"log_weight": log_weight})
        if isinstance(layer, Dense):
            return Dense(weight=mean(layer.weight), bias=mean(layer.bias))
        if isinstance(layer, Masked):
            return Dense.shared(layer.weight * layer.mask.float().mean(), layer.bias)
        return Dense.shared(layer.weight, layer.bias) if isinstance(layer, Bucketed | Gaussian) else layer

    return Posterior([of(layer) for layer in posterior.layers], "point")
