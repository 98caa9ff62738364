"""Learning about a network by running it on made-up images."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from pyroset.data.pixels import Frame

T = TypeVar("T")

_LIVE_ACTIVATIONS = 3  # a layer's input and output, and a skip connection
_ROUNDING = 1e-3  # of the features' length: well above what another processor or batch size changes


def probe_pixels(frame: Frame) -> Tensor:
    """[2, H, W, C] Stripes of several widths. Saved models hold their features, so these must never change."""
    down, across, channel = torch.meshgrid(*(torch.arange(side) for side in frame.shape), indexing="ij")
    coarse = 255 * (down + 2 * across) // (frame.height + 2 * frame.width) + 60 * channel
    return (torch.stack([coarse, 37 * down + across**2 + 90 * channel]) % 256).to(torch.uint8)


def is_alike(features: Tensor, expected: Tensor) -> bool:
    return features.shape == expected.shape and bool((features - expected).norm() <= _ROUNDING * expected.norm())


def patch_size(network: nn.Module) -> int | None:
    """Of a first layer that cuts the picture into large patches, and so drops what is left over at the edge."""
    stride = next((module.stride[0] for module in network.modules() if isinstance(module, nn.Conv2d)), 1)
    return stride if stride > 4 else None


@torch.no_grad()
def measure(network: nn.Module, run: Callable[[Tensor], T], frame: Frame) -> tuple[T, int]:
    """What `run` gives for the probe pixels, and the floats that an image keeps alive in `network` meanwhile."""
    pixels = probe_pixels(frame)
    sizes = [pixels.numel()]

    def record(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    modules = (module for module in network.modules() if not isinstance(module, torch.jit.ScriptModule))
    hooks = [module.register_forward_hook(record) for module in modules]
    try:
        return run(pixels), _LIVE_ACTIVATIONS * max(sizes) // len(pixels)
    finally:
        for hook in hooks:
            hook.remove()
