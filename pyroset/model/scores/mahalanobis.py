"""The distance to the nearest class mean, under one shared covariance (Lee et al., 2018)."""

from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features


class Mahalanobis(Score):
    name = "Mahalanobis"
    meaning = "It differs from the training images in ways that those of one class do not differ."

    def forward(self, features: Features) -> Tensor:
        return self.of_squared(features.to_class_means().amin(1), features)

    def of_squared(self, squared: Tensor, features: Features) -> Tensor:
        """The score for squared distances to any class."""
        distance = squared.sqrt()
        # Among directions it is long-tailed on known images, hence the logarithm.
        return (distance + 1e-3).log() if features.space.are_directions else distance
