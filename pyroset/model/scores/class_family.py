"""A class is a draw from a family of classes (Linderman, Chen and Linderman, 2025).

    class mean ~ N(centre, diag(between)),    image ~ N(its class's mean, its class's spread · I)

in coordinates that whiten the classes' common covariance. Both a known class and a new one then have a normal
predictive density. With many images a class, the log odds of the two is half the relative Mahalanobis distance.
"""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, class_means

_SHRINKAGE = 3.0  # added to every variance, in mean variances
_PRIOR_IMAGES = 200  # that the common spread counts for, in each class's own


class ClassFamily(Score):
    """It works in the R ≤ K − 1 directions in which the class means differ. In any other, the odds are even."""

    name = "class family"
    meaning = "It fits a new class of the same family better than any known one."
    centre: Tensor  # [D]
    axes: Tensor  # [D, R]
    means: Tensor  # [K + 1, R] Of the predictive densities, as is the next. A new class comes last.
    variances: Tensor

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self | None:
        points, labels = features.points.cpu(), labels.cpu().unique(return_inverse=True)[1]
        if len(counts := labels.bincount()[:, None]) < 2:
            return None
        means = class_means(points, labels)
        residuals, centre = points - means[labels], means.mean(0)
        axes = _discriminants(residuals, means - centre)
        squares = points.new_zeros(len(counts)).index_add_(0, labels, (residuals @ axes).square().mean(1))[:, None]
        common = (squares.sum() + 1e-3) / (len(points) - len(counts) + 1e-3)
        spreads = (squares + _PRIOR_IMAGES * common) / (counts - 1 + _PRIOR_IMAGES)
        tensors = predictive((means - centre) @ axes, counts, spreads, common)
        return cls(centre=centre, axes=axes, **tensors).to(features.points.device)

    def forward(self, features: Features) -> Tensor:
        log_densities = self.log_densities(features)
        return log_densities[:, -1] - log_densities[:, :-1].logsumexp(1) + math.log(len(self.means) - 1)

    def log_densities(self, features: Features) -> Tensor:
        """[N, K + 1], but for a constant."""
        points, precisions = (features.points - self.centre) @ self.axes, 1 / self.variances
        constants = (self.means.square() * precisions + self.variances.log()).sum(1)
        return points @ (self.means * precisions).T - (points.square() @ precisions.T + constants) / 2


def predictive(means: Tensor, counts: Tensor, spreads: Tensor, common: Tensor) -> dict[str, Tensor]:
    """From each class's sample mean [K, R], and its images and spread [K, 1]. A new class is one with no image."""
    between = means.square().mean(0) + 1e-6 * common
    means, counts, spreads = (
        F.pad(means, (0, 0, 0, 1)),
        F.pad(counts, (0, 0, 0, 1)),
        torch.cat([spreads, common.view(1, 1)]),
    )
    of_mean = 1 / (1 / between + counts / spreads)
    return {"means": of_mean * counts / spreads * means, "variances": of_mean + spreads}


def _discriminants(residuals: Tensor, means: Tensor) -> Tensor:
    """[D, R] Fisher's: along them the shrunk covariance of the `residuals` is I, and that of the `means` diagonal."""
    covariance = residuals.T @ residuals / len(residuals)
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-8 * means.square().mean() + 1e-12)
    factor = torch.linalg.cholesky(covariance)
    directions = torch.linalg.svd(torch.linalg.solve_triangular(factor, means.T, upper=False), full_matrices=False).U
    return torch.linalg.solve_triangular(factor.T, directions[:, : len(means) - 1], upper=True)
