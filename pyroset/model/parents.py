"""Which parent a rejected image belongs to, if any: "unknown, but an Apple".

An RBF regression on one-hot parents gives each its support. Each class in turn plays a new variety, and the best
support that its images get without it sets a conformal threshold.
"""

from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.messages import warn
from pyroset.data.names import listed
from pyroset.model.scores.features import MIN_ANGLE_WIDTH, rbf, ridge_inverse, squared_distances
from pyroset.predictive.calibration import Calibration, images_needed

MAX_BANK, RATE = 2048, 0.1  # at 5%, many look-alikes of other kinds pass too
_SHARPNESS, _NOISE = 1.5, 0.3
_LIKE_ITS_SIBLINGS = 0.15  # a class's median support for its own parent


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
    def fit(cls, parents: dict[str, str], view: Tensor, labels: Tensor, unit: Tensor | None) -> tuple[Self, str]:
        """And its errors, in words. `parents` has every class, in order, and "" for none.

        Features that were given as such have a `unit`.
        """
        names = sorted(set(parents.values()) - {""})
        indices, labels = torch.tensor([names.index(x) if x else -1 for x in parents.values()]), labels.cpu()
        by_angle = unit is None and view.shape[1] >= MIN_ANGLE_WIDTH
        points, unit = (F.normalize(view) if by_angle else view).cpu(), torch.ones(1) if unit is None else unit.cpu()
        centre, spread = points.mean(0), 2 * (points / unit).var(0, correction=0).sum() + 1e-12
        scale = (unit * (spread / _SHARPNESS).sqrt()).expand_as(centre)
        bank, truth = (points - centre) / scale, indices[labels]
        inverse = ridge_inverse(rbf(squared_distances(bank, bank)), _NOISE)
        targets = F.one_hot(truth + 1, len(names) + 1)[:, 1:].float()
        coefficients, left_out = inverse @ targets, targets.clone()
        for own in (labels == label for label in labels.unique()):
            left_out[own] -= torch.linalg.solve(inverse[own][:, own], coefficients[own])

        has_sibling = ((truth[:, None] == truth) & (labels[:, None] != labels)).any(1) & (truth >= 0)
        least, errors = _threshold(left_out[has_sibling], truth[has_sibling], labels[has_sibling], list(parents))
        tensors = {"centre": centre, "scale": scale, "bank": bank, "coefficients": coefficients}
        fitted = cls(names, by_angle, of_classes=indices, least_support=torch.tensor(least), **tensors)
        return fitted.to(view.device), errors

    def forward(self, features: Tensor) -> Tensor:
        """[N] The parent that each image gets if it is rejected."""
        view = features[:, : len(self.centre)]
        points = ((F.normalize(view) if self.by_angle else view) - self.centre) / self.scale
        support, best = (rbf(squared_distances(points, self.bank)) @ self.coefficients).max(1)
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


def _threshold(left_out: Tensor, truth: Tensor, labels: Tensor, classes: list[str]) -> tuple[float, str]:
    """From the supports [n, P] of images whose class was left out, with their parents and classes."""
    (support, best), own = left_out.max(1), left_out.gather(1, truth[:, None])[:, 0]
    misfits = [x for x in labels.unique().tolist() if own[labels == x].median() < _LIKE_ITS_SIBLINGS]
    is_misfit = torch.from_numpy(np.isin(labels, misfits))
    if is_misfit.sum() > RATE * len(labels):  # they would set a threshold that every stranger passes
        unlike = listed([repr(classes[x]) for x in misfits])
        warn(f"these classes look unlike the others of their parent, so they do not set its threshold: {unlike}")
        scores = -support[~is_misfit]
    else:
        scores = -support
    if len(scores) < images_needed(RATE):
        return torch.finfo().max, (
            f"no rejected image gets a parent, since that needs {images_needed(RATE)} images of classes that are like "
            f"another of their parent, and there are {len(scores)}"
        )
    least = -(Calibration.of(scores, RATE).threshold or 0)
    none, wrong = (x.float().mean() for x in (support < least, (support >= least) & (best != truth)))
    return least, (
        f"about {none:.0%} of a new variety's images get no parent, and {wrong:.0%} the wrong one, "
        f"judged on {len(support):,} images with each class left out in turn"
    )
