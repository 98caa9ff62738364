"""Colour as a view: a histogram of hue, saturation and brightness, of the whole picture and of its centre."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HUES, _SATURATIONS, _BRIGHTNESSES = 24, 4, 3
_SIDE = 56  # of the grid of pixels that is counted, at the least
_CENTRE = 0.35  # the width of a Gaussian window, where the picture spans −1..1
_FLOOR = 1e-6  # keeps the square root from magnifying rounding errors


class Colour(nn.Module):
    """Pixels [N, H, W, 3] to the square roots of the shares. Each pixel counts in its nearest bins, by how near."""

    width = 2 * _BRIGHTNESSES * (1 + _HUES * (_SATURATIONS - 1))  # grey has no hue
    floats_per_image = 4 * _HUES * _SIDE**2

    def forward(self, pixels: Tensor) -> Tensor:
        step = max(1, min(pixels.shape[1:3]) // _SIDE)
        grid = pixels[:, step // 2 :: step, step // 2 :: step].float()
        (red, green, blue), brightness = grid.unbind(3), grid.amax(3)
        chroma = brightness - grid.amin(3)
        across = torch.where(brightness == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        turns = torch.where(brightness == red, green - blue, across) / (6 * chroma.clamp(min=1))
        hues = _in_bins(torch.where(turns < 0, turns + 1, turns), _HUES + 1)
        hues = hues[..., :-1] + F.pad(hues[..., -1:], (0, _HUES - 1))  # a whole turn is none
        saturations = _in_bins(chroma / brightness.clamp(min=1), _SATURATIONS)
        tones = (saturations[..., None] * _in_bins(brightness / 255, _BRIGHTNESSES)[..., None, :]).flatten(3)

        down, along = (torch.linspace(-1, 1, side, device=pixels.device).square() for side in grid.shape[1:3])
        centre, shares = (-(down[:, None] + along) / (2 * _CENTRE**2)).exp()[..., None], []
        for weighted in (tones / centre.numel(), tones * (centre / centre.sum())):
            greys, others = weighted[..., :_BRIGHTNESSES], weighted[..., _BRIGHTNESSES:]
            # In float32, and row by row, since one long sum rounds too differently in ONNX Runtime.
            with torch.autocast(pixels.device.type, enabled=False):
                shares.append(torch.cat([greys.sum(2), (hues.transpose(2, 3) @ others).flatten(2)], 2).sum(1))
        return (torch.cat(shares, 1) + _FLOOR).sqrt() - _FLOOR**0.5


def _in_bins(values: Tensor, count: int) -> Tensor:
    """[..., count] For `values` in 0..1, where the first and last bin lie."""
    return (1 - (values[..., None] * (count - 1) - torch.arange(count, device=values.device)).abs()).relu()
