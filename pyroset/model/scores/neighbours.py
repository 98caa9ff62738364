"""The distance to the nearest training images (Sun et al., 2022)."""

from typing import Self

import torch.nn.functional as F
from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, principal_axes, squared_distances

_NEIGHBOURS, _AXES = 3, 128
_LENGTH = 10  # of the axes, so a cosine is in percent: as a fraction, it varies less than `Standardisation` allows for


class Neighbours(Score):
    """The mean over the three nearest in the bank."""

    name = "neighbours"
    meaning = "No training image is near it."

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self | None:
        return cls() if len(labels) else None

    def forward(self, features: Features) -> Tensor:
        space, count = features.space, min(_NEIGHBOURS, len(features.space.bank))
        if space.are_directions and len(space.means) > 1:  # a single mean is the centre, and angles say little about it
            cosines = (features.products / space.bank.norm(dim=1).clamp(min=1e-12)).topk(count).values.mean(1)
            return (1.01 - cosines / features.whitened.norm(dim=1).clamp(min=1e-12)).log()
        distances = squared_distances(features.whitened, space.bank, features.products)
        nearest = distances.topk(count, largest=False).values.mean(1).sqrt()
        return (nearest + 1e-2).log() if space.are_directions else nearest


class PlainNeighbour(Score):
    """The cosine to the nearest of a bank of its own, along that bank's principal axes, and negated.

    It ignores contrast, so it sees faint, sparse images, which lie near every class's mean.
    """

    name, meaning = Neighbours.name, Neighbours.meaning
    axes: Tensor  # [D, axes]
    bank: Tensor  # [axes, M]

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self:
        directions = F.normalize(features.points)
        axes = _LENGTH * principal_axes(directions[: 8 * _AXES], _AXES)
        return cls(axes=axes, bank=(directions @ axes).T)

    def forward(self, features: Features) -> Tensor:
        return -(features.points @ self.axes @ self.bank).amax(1) / features.points.norm(dim=1).clamp(min=1e-12)
