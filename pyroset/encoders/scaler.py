"""Standardising an encoder's features."""

from typing import Self

import torch
from torch import Tensor, nn


class Scaler(nn.Module):
    """Features [N, D] to (features − mean) / scale, with the training images' statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    @classmethod
    def fit(cls, features: Tensor, *, share_unit: bool) -> Self:
        """A feature that seldom moves must not be blown up, or one ordinary image would outscore every unknown.

        Where the features `share_unit`, all get the mean variance added. Otherwise only the sparse ones,
        which mostly hold one value, are raised, by what is typical of such features.
        """
        variance, mean = torch.var_mean(features, 0, correction=0)
        if share_unit:
            return cls(mean, (variance + variance.mean() + 1e-12).sqrt())
        share_at_median = (features == features.median(0).values).float().mean(0)
        is_sparse, varies = share_at_median > 0.5, share_at_median < 1
        peers = is_sparse & varies if (is_sparse & varies).any() else varies
        floor = torch.where(is_sparse, variance[peers].median().nan_to_num(1.0), 0)
        return cls(mean, (variance + floor + 1e-12).sqrt())

    def favouring(self, n_first: int) -> Self:
        """Shrinks the features past the first `n_first`, until together they weigh no more than those."""
        n_others = len(self.scale) - n_first
        others = self.scale[n_first:] * max(1, n_others / n_first) ** 0.5
        return type(self)(self.mean, torch.cat([self.scale[:n_first], others]))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)
