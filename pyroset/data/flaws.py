"""Synthetic negatives that differ from a good image in one place alone, as a scratch, a stain or a chip does."""

import math

import torch
from torch import Tensor

_AREAS, _ELONGATIONS, _CONTRASTS = (0.002, 0.05), (1, 16), (0.3, 0.9)  # a share of the picture; a ratio; a logarithm
_MIN_RADIUS, _SHARPNESS, _BLACK = 1.0, 6, 16  # pixels; per radius; grey levels that let black be lightened too


def _log_uniform(low: float, high: float, like: Tensor) -> Tensor:
    return low * (high / low) ** torch.rand_like(like)


def with_flaws(pixels: Tensor) -> Tensor:
    """[N, H, W, C]. One soft ellipse of each is made darker or lighter, or is filled from elsewhere in the image."""
    n, height, width, _ = pixels.shape
    one = torch.empty(n, 1, 1, 1, device=pixels.device)
    down, across = (
        torch.arange(side, device=pixels.device).view(shape) - side * (0.05 + 0.9 * torch.rand_like(one))
        for side, shape in ((height, (-1, 1, 1)), (width, (-1, 1)))
    )
    radius = (_log_uniform(*_AREAS, one) * height * width / math.pi).sqrt()
    stretch, angle = _log_uniform(*_ELONGATIONS, one).sqrt(), math.pi * torch.rand_like(one)
    along = (angle.cos() * across + angle.sin() * down) / (radius * stretch).clamp(min=_MIN_RADIUS)
    athwart = (angle.cos() * down - angle.sin() * across) / (radius / stretch).clamp(min=_MIN_RADIUS)
    share = (_SHARPNESS * (1 - torch.hypot(along, athwart))).sigmoid()

    images, is_pasted = pixels.float(), torch.rand_like(one) < 0.5
    gain = (_log_uniform(*_CONTRASTS, one) * torch.randn_like(one).sign() * torch.where(is_pasted, 0.5, 1)).exp()
    filling = torch.where(is_pasted, images.flip(1).roll((height // 3, width // 3), (1, 2)), images)
    return torch.lerp(images, (gain * (filling + _BLACK) - _BLACK).clamp(0, 255), share).round().to(torch.uint8)
