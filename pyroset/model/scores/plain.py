"""Scores that learn nothing, and only read what another part of the model has worked out."""

from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features


class DistanceFromMean(Score):
    """Of standardised features. It grows without bound away from the data."""

    name = "distance from the mean"
    meaning = "Its features are far from those of the average training image."

    def forward(self, features: Features) -> Tensor:
        return features.points.norm(dim=1)


class OddestPlace(Score):
    """Of the one column that `PatchBank.score` gives."""

    name = "oddest place"
    meaning = "Some part of it is unlike every part of the training images."

    def forward(self, features: Features) -> Tensor:
        return features.points[:, 0]


class MaxLogit(Score):
    name = "class logit"
    meaning = "It shows little of what marks any one class."

    def forward(self, features: Features) -> Tensor:
        return -features.points.amax(1)


class MaxSoftmax(Score):
    """Of logits, and as log odds, which do not tie."""

    name = "softmax"
    meaning = "No class is much likelier than the others."

    def forward(self, features: Features) -> Tensor:
        logits = features.points.sort(descending=True).values
        return (logits[:, 1:].logsumexp(1) - logits[:, 0]).clamp(min=-1e9)
