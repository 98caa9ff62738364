"""Descriptions of unknowns, against the description of the class whose photos an image is nearest to."""

from typing import Self

import torch
from torch import Tensor

from pyroset.model.described import SHARPNESS
from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, class_means, squared_distances


class NamedUnknowns(Score):
    name = "named unknowns"
    meaning = "It fits a description of an unknown better than that of its nearest class."
    of_unknowns: Tensor  # [U, D] Unit vectors of descriptions, as are the next
    of_classes: Tensor  # [K, D]
    means: Tensor  # [K, D] Of each class's photos

    @classmethod
    def against(cls, of_unknowns: Tensor, of_classes: Tensor, points: Tensor, labels: Tensor) -> Self:
        """Of those classes that have some of the `points`."""
        classes, labels = labels.unique(return_inverse=True)
        return cls(of_unknowns=of_unknowns, of_classes=of_classes[classes], means=class_means(points, labels))

    def forward(self, features: Features) -> Tensor:
        points = features.points
        nearest = (-SHARPNESS * squared_distances(points, self.means)).softmax(1) @ self.of_classes
        return torch.logsumexp(SHARPNESS * points @ self.of_unknowns.T, 1) - SHARPNESS * (points * nearest).sum(1)
