"""The distance to the nearest class mean, under one shared covariance (Lee et al., 2018)."""

from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features


class Mahalanobis(Score):
    name = "Mahalanobis"
    meaning = "It differs from the training images in ways that those of one class do not differ."

    def forward(self, features: Features) -> Tensor:
        return self.to_each_class(features).amin(1)

    def to_each_class(self, features: Features) -> Tensor:
        distance = features.to_class_means().sqrt()
        # Among directions it is long-tailed on known images, hence the logarithm.
        return (distance + 1e-3).log() if features.space.are_directions else distance
