"""A bounded bank of the known images' patches, and how far each place of a new image lies from it."""

import math
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

OUTLINED_SHARE = 0.05
"""Of known images, those whose heat passes 1 somewhere."""
_SCORED_SHARE = 0.01  # of a tile's places
_CHUNK = 2048  # of the bank, so that the products stay in the processor's cache
_BLUR = (0.2, 0.6, 0.2)
_Maps = TypeVar("_Maps", np.ndarray, Tensor)


class PatchBank(nn.Module):
    patches: Tensor
    """[M, P] bfloat16. They are in no order, and say nothing of their image or place."""
    floor: Tensor
    """A distance too small to matter."""

    def __init__(self, patches: Tensor, floor: Tensor) -> None:
        super().__init__()
        self.register_buffer("patches", patches)
        self.register_buffer("floor", floor)

    def forward(self, patches: Tensor, is_hidden: Tensor | None = None) -> Tensor:
        """[N, h, w, P] to [N, h, w]: the distance to the nearest in the bank, but for those that `is_hidden` [M]."""
        bank = self.patches if is_hidden is None else self.patches[~is_hidden]
        return nearest_squared(patches.flatten(0, 2).float(), bank).sqrt().view(patches.shape[:3])

    def score(self, distances: Tensor, n_tiles: int) -> Tensor:
        """[N, h, w] to [N], the patch score: the logarithm of the mean of the few largest."""
        count = math.ceil(_SCORED_SHARE * distances.shape[1] * distances.shape[2] / n_tiles)
        return (distances.flatten(1).topk(count).values.mean(1) + self.floor).log()


def nearest_squared(points: Tensor, others: Tensor) -> Tensor:
    """[N] The squared distance from each of `points` [N, P] to the nearest of `others` [M, P]."""
    chunks = (chunk.float() for chunk in others.split(_CHUNK))
    least = torch.stack([torch.addmm(x.square().sum(1), points, x.T, alpha=-2).amin(1) for x in chunks]).amin(0)
    return (least + points.square().sum(1)).clamp(min=0)


def smoothed(distances: Tensor) -> Tensor:
    """[N, h, w], blurred by about two thirds of a place."""
    kernel = torch.outer(blur := distances.new_tensor(_BLUR), blur)
    return F.conv2d(F.pad(distances[:, None], (1, 1, 1, 1), mode="replicate"), kernel[None, None])[:, 0]


class HeatScale(NamedTuple):
    """From smoothed distances to heat, which is 0 at a typical place of a known image, and outlined above 1."""

    typical: float
    outlined: float

    @classmethod
    def of(cls, known: Tensor) -> Self:
        """From the smoothed distances [N, h, w] of known images that the bank lacks. The level is a conformal one."""
        peaks, typical = known.flatten(1).amax(1).sort().values, known.median().item()
        level = peaks[-max(1, int(OUTLINED_SHARE * (len(peaks) + 1)))].item()
        return cls(typical, max(level, 1.01 * typical, 1e-6))

    def __call__(self, distances: _Maps) -> _Maps:
        return (distances - self.typical) / (self.outlined - self.typical)
