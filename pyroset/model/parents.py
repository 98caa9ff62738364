"""Which parent a rejected image belongs to, if any: "unknown, but an Apple".

An RBF regression on one-hot parents gives each its support. Each class in turn plays a new variety, and the best
support that its images get without it sets a conformal threshold.
"""

from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.model.scores.features import MIN_ANGLE_WIDTH, squared_distances
from pyroset.predictive.calibration import Calibration, images_needed

MAX_BANK, RATE = 2048, 0.05
_SHARPNESS, _NOISE = 1.5, 0.3


class Parents(nn.Module):
    """It reads the encoder's first view, which tells kinds of object apart. An index of −1 is no parent."""

    of_classes: Tensor  # [K] Indices into `names`
    centre: Tensor  # [D]
    scale: Tensor  # [D]
    bank: Tensor  # [M, D]
    coefficients: Tensor  # [M, P]
    least_support: Tensor  # []

    def __init__(self, names: list[str], by_angle: bool, **tensors: Tensor) -> None:
        super().__init__()
        self.names, self.by_angle = names, by_angle
        for name in Parents.__annotations__:
            self.register_buffer(name, tensors[name].contiguous())

    @classmethod
    def fit(cls, of_classes: list[str], view: Tensor, labels: Tensor, unit: Tensor | None) -> tuple[Self, str]:
        """And its errors, in words. A class's parent may be "". Features that were given as such have a `unit`."""
        names = sorted(set(of_classes) - {""})
        indices, labels = torch.tensor([names.index(x) if x else -1 for x in of_classes]), labels.cpu()
        by_angle = unit is None and view.shape[1] >= MIN_ANGLE_WIDTH
        points, unit = (F.normalize(view) if by_angle else view).cpu(), torch.ones(1) if unit is None else unit.cpu()
        centre, spread = points.mean(0), 2 * (points / unit).var(0, correction=0).sum() + 1e-12
        scale = (unit * (spread / _SHARPNESS).sqrt()).expand_as(centre)
        bank, truth = (points - centre) / scale, indices[labels]
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(_kernel(bank, bank) + _NOISE * torch.eye(len(bank))))
        targets = F.one_hot(truth + 1, len(names) + 1)[:, 1:].float()
        coefficients, left_out = inverse @ targets, targets.clone()
        for own in (labels == label for label in labels.unique()):
            left_out[own] -= torch.linalg.solve(inverse[own][:, own], coefficients[own])

        has_sibling = ((truth[:, None] == truth) & (labels[:, None] != labels)).any(1) & (truth >= 0)
        (support, best), least = left_out[has_sibling].max(1), torch.tensor(torch.finfo().max)
        errors = (
            f"no rejected image gets a parent, since that needs {images_needed(RATE)} images of classes that share "
            f"theirs with another, and there are {len(support)}"
        )
        if len(support) >= images_needed(RATE):
            least = torch.tensor(-(Calibration.of(-support, RATE).threshold or 0))
            wrong = ((support >= least) & (best != truth[has_sibling])).float().mean()
            errors = (
                f"about {RATE:.0%} of a new variety's images get no parent, and {wrong:.0%} the wrong one, "
                f"judged on {len(support):,} images with each class left out in turn"
            )
        tensors = {"centre": centre, "scale": scale, "bank": bank, "coefficients": coefficients}
        return cls(names, by_angle, of_classes=indices, least_support=least, **tensors).to(view.device), errors

    def forward(self, features: Tensor) -> Tensor:
        """[N] The parent that each image gets if it is rejected."""
        view = features[:, : len(self.centre)]
        points = ((F.normalize(view) if self.by_angle else view) - self.centre) / self.scale
        support, best = (_kernel(points, self.bank) @ self.coefficients).max(1)
        return torch.where(support >= self.least_support, best, -1)

    def choices(self, best_known: Tensor, if_rejected: Tensor) -> np.ndarray:
        """For `Prediction.parent_choices`."""
        return np.array([*self.names, ""])[
            torch.stack([self.of_classes.cpu()[best_known], if_rejected.cpu()], 1).numpy()
        ]

    @property
    def has_threshold(self) -> bool:
        return bool(self.least_support < torch.finfo().max)

    @property
    def floats_per_image(self) -> int:
        return 3 * len(self.bank)

    def spec(self) -> dict[str, Any]:
        return {"names": self.names, "by_angle": self.by_angle}


def _kernel(points: Tensor, bank: Tensor) -> Tensor:
    return (-squared_distances(points, bank).clamp(max=60)).exp()  # denormal numbers would be slow
