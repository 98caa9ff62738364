"""Patch features [N, h, w, P]: a vector for each place, on a grid that covers the whole frame."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_PLACES = 2048
_CELLS, _MIN_CELL = 16, 4  # along a side, and in pixels


def cell_statistics(images: Tensor) -> Tensor:
    """For a network that gives no map: each cell's colour, contrast and edges, from `images` [N, C, H, W]."""
    cell = [min(side, max(_MIN_CELL, side // _CELLS)) for side in images.shape[2:]]
    padded = F.pad(images, (0, 1, 0, 1), mode="replicate")
    edges = (padded[..., 1:, :-1] - images).abs(), (padded[..., :-1, 1:] - images).abs()
    mean, square, down, across = (F.avg_pool2d(x, cell, ceil_mode=True) for x in (images, images.square(), *edges))
    return torch.cat([mean, (square - mean.square() + 1e-4).sqrt(), down, across], 1).permute(0, 2, 3, 1)


def in_context(patches: Tensor) -> Tensor:
    """Each patch, half and half with the mean of the 3×3 about it. A very fine grid is coarsened first."""
    maps = patches.permute(0, 3, 1, 2).float()
    if (factor := math.ceil(math.sqrt(maps.shape[2] * maps.shape[3] / _MAX_PLACES))) > 1:
        maps = F.avg_pool2d(maps, [min(factor, side) for side in maps.shape[2:]], ceil_mode=True)
    around = F.avg_pool2d(F.pad(maps, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return ((maps + around) / 2).permute(0, 2, 3, 1).contiguous()
