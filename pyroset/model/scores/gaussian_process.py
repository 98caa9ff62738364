"""An RBF regression on the bank's one-hot labels, where the labelled negatives are one more class."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, squared_distances

_NOISE = 0.03


class GaussianProcess(Score):
    """The largest predictive mean of a class, negated. It is the exemplar of a score that learns something."""

    name = "Gaussian process"
    meaning = "It is not much like the training images of any one class."
    coefficients: Tensor  # [M + L, K]

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self | None:
        if not len(labels):
            return None
        return cls(coefficients=_regress(features, F.one_hot(labels.unique(return_inverse=True)[1]), of_negatives=0))

    def forward(self, features: Features) -> Tensor:
        return -(features.kernel @ self.coefficients).amax(1)


class LikeNegatives(Score):
    name = "like the negatives"
    meaning = "It leans towards the images labelled unknown more than known images do."
    coefficients: Tensor  # [M + L, 1]

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self | None:
        if not len(features.space.negatives):
            return None
        return cls(coefficients=_regress(features, torch.zeros_like(labels)[:, None], of_negatives=1))

    def forward(self, features: Features) -> Tensor:
        return (features.kernel @ self.coefficients)[:, 0]


def _regress(features: Features, targets: Tensor, of_negatives: int) -> Tensor:
    """(K + σ²I)⁻¹·Y, for the bank's `targets` [M, outputs], and one target for every negative."""
    space = features.space
    from_negatives = (-squared_distances(space.negatives, torch.cat([space.bank, space.negatives]))).exp()
    kernel = torch.cat([features.kernel, from_negatives]).cpu()
    targets = F.pad(targets.float().cpu(), (0, 0, 0, len(space.negatives)), value=of_negatives)
    factor = torch.linalg.cholesky(kernel + _NOISE * torch.eye(len(kernel)))
    return torch.cholesky_solve(targets, factor).to(space.bank.device)
