"""What the unlabelled pool teaches: the unknowns that you will meet lie near those of its images that look unknown."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, principal_axes, rbf, ridge_inverse, squared_distances

_AXES, _SHARPNESS, _NOISE = 256, 1.5, 0.3
_SAME = 1e-3  # a squared distance, where the mean one is `_SHARPNESS`


class LikeThePool(Score):
    """An RBF regression of targets for the pool's images, and of 0 for known ones, on all views joined.

    An image of the pool itself is scored as if it had been left out, so its p-value means what a new image's does.
    """

    name = "like the pool"
    meaning = "It resembles images of the unlabelled pool that look unknown."
    axes: Tensor  # [D, R]
    points: Tensor  # [P + M, R] The pool's come first.
    coefficients: Tensor  # [P + M, targets]
    own_parts: Tensor  # [P, targets] How far each pool image's own target moves its prediction

    @classmethod
    def regress(cls, pool: Tensor, known: Tensor, targets: Tensor) -> Self:
        """`pool` [P, D], `known` [M, D], and the pool's `targets` [P, targets], of which the first is the score."""
        points, targets = torch.cat([pool, known]).cpu(), F.pad(targets.float().cpu(), (0, 0, 0, len(known)))
        axes = principal_axes(points - points.mean(0), _AXES)
        axes *= (_SHARPNESS / (2 * (points @ axes).var(0, correction=0).sum() + 1e-12)).sqrt()
        points = points @ axes
        inverse = ridge_inverse(rbf(squared_distances(points, points)), _NOISE)
        coefficients = inverse @ targets
        own_parts = coefficients * (1 / inverse.diagonal()[:, None] - _NOISE)
        return cls(axes=axes, points=points, coefficients=coefficients, own_parts=own_parts[: len(pool)]).to(
            pool.device
        )

    def predictions(self, points: Tensor) -> Tensor:
        """[N, targets]"""
        distances = squared_distances(points @ self.axes, self.points)
        is_same = rbf((distances[:, : len(self.own_parts)] / _SAME).square())
        return rbf(distances) @ self.coefficients - is_same @ self.own_parts / is_same.sum(1, True).clamp(min=1)

    def forward(self, features: Features) -> Tensor:
        return self.predictions(features.points)[:, 0]
