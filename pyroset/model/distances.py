"""Distances from the known images, of which the novelty scores are made. K classes, N points of some width."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def principal_axes(points: Tensor, count: int) -> Tensor:
    """[width, count at most], about the origin."""
    return torch.svd_lowrank(points.cpu(), min(count, *points.shape))[2].contiguous().to(points.device)


class ClassMahalanobis(nn.Module):
    """The Mahalanobis distance to the nearest class, each with its own covariance, over the root of the width."""

    whitening: Tensor  # [K, width, width]
    whitened_means: Tensor  # [K, width]

    def __init__(self, whitening: Tensor, whitened_means: Tensor) -> None:
        super().__init__()
        self.register_buffer("whitening", whitening)
        self.register_buffer("whitened_means", whitened_means)

    @classmethod
    def fit(cls, points: Tensor, labels: Tensor, n_classes: int) -> Self:
        device, width = points.device, points.shape[1]
        by_class = points.cpu().double()[labels.cpu().argsort(stable=True)]
        groups = by_class.split(labels.bincount(minlength=n_classes).tolist())
        scatters = [(group - group.mean(0)).T @ (group - group.mean(0)) for group in groups]
        pooled = torch.stack(scatters).sum(0) / len(points)
        ridge = (0.01 * pooled.trace() / width + 1e-8) * torch.eye(width)
        whitening, means = [], []
        for group, scatter in zip(groups, scatters, strict=True):
            own = 0.9 * len(group) / (len(group) + width)  # a small class shrinks towards the pooled covariance
            factor = torch.linalg.cholesky(own * scatter / len(group) + (1 - own) * pooled + ridge)
            whitening.append(factor.inverse().T)
            means.append(group.mean(0) @ whitening[-1])
        return cls(torch.stack(whitening).float().to(device), torch.stack(means).float().to(device))

    def forward(self, points: Tensor) -> Tensor:
        """[N, width] to [N]."""
        for_each_class = points.expand(len(self.whitening), -1, -1)
        offsets = torch.baddbmm(-self.whitened_means[:, None], for_each_class, self.whitening)  # [K, N, width]
        return offsets.norm(dim=2).amin(0) / points.shape[1] ** 0.5


class NearestNeighbour(nn.Module):
    """The log cosine distance to the nearest of a bank of training images, along the bank's principal axes.

    It ignores contrast, so it sees faint, sparse images, which lie near every class's mean.
    """

    axes: Tensor  # [width, axes]
    bank: Tensor  # [axes, images]

    def __init__(self, axes: Tensor, bank: Tensor) -> None:
        super().__init__()
        self.register_buffer("axes", axes)
        self.register_buffer("bank", bank)

    @classmethod
    def fit(cls, points: Tensor, n_axes: int) -> Self:
        directions = F.normalize(points)
        axes = principal_axes(directions, n_axes)
        return cls(axes, (directions @ axes).T.contiguous())

    def forward(self, points: Tensor) -> Tensor:
        """[N, width] to [N]."""
        cosine = (points @ self.axes @ self.bank).amax(1) / points.norm(dim=1).clamp(min=1e-12)
        return (1.01 - cosine).log()  # the 0.01 keeps rounding out of the logarithm
