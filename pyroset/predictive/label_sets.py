"""Conformal label sets: for an accepted image, the classes that cannot be ruled out.

A class's *support* is any number that rises with its being the right one. A set holds each class whose support
reaches what the true class's did on all but a few calibration images.
"""

import math
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.predictive import conformal
from pyroset.predictive.decision import is_rejected
from pyroset.predictive.prediction import Prediction, PredictionWithSets


class LabelCalibration(NamedTuple):
    rows: Tensor
    """[n, 3] float64: each labelled calibration image's unknown score, top probability, and support for its class."""
    is_of_class_head: bool
    """Whether the support is the class head's probability. Cross-fitting has none, and takes `Neck.class_support`."""

    @classmethod
    def held_out(cls, unknown_scores: Tensor, known_probs: Tensor, truth: Tensor) -> Self:
        columns = unknown_scores, known_probs.amax(1), known_probs.gather(1, truth[:, None])[:, 0]
        return cls(torch.stack(columns, 1), is_of_class_head=True)

    @classmethod
    def cross_fitted(cls, unknown_scores: Tensor, support: Tensor) -> Self:
        """Only the argmax rule reads the top probability, and a cross-fitted model has a reject rate."""
        columns = unknown_scores, torch.ones_like(unknown_scores), support.cpu().double()
        return cls(torch.stack(columns, 1), is_of_class_head=False)

    def least_support(self, coverage: float, calibration_scores: Tensor, reject_rate: float | None) -> float:
        """Only the images that would be accepted count, since the others get no set."""
        if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise PyrosetError(f"the coverage must lie between 0 and 1, such as 0.95; got {coverage!r}")
        scores, top_prob, support = self.rows.unbind(1)
        p_value = conformal.p_values(calibration_scores, scores)
        support = support[~is_rejected(p_value, scores.sigmoid(), top_prob, reject_rate)].sort().values
        if not (rank := min(math.floor(round((1 - coverage) * (len(support) + 1), 9)), len(support))):
            raise PyrosetError(
                f"a coverage of {coverage:g} needs {conformal.images_needed(1 - coverage):,} accepted calibration "
                f"images with labels, and there are {len(support):,}; lower it, or calibrate on more"
            )
        return support[rank - 1].item()


def with_sets(
    prediction: Prediction, classes: list[str], support: Tensor | None, least_support: float
) -> PredictionWithSets:
    """A set is the class head's likeliest classes, down to the last that has enough `support` [N, K].

    It always holds an accepted image's label. With no `support`, that is the class head's own probability.
    """
    probs = torch.from_numpy(prediction.known_probs)
    ranking = probs.argsort(dim=1, descending=True, stable=True)
    is_supported = (probs if support is None else support).gather(1, ranking) >= least_support
    sizes = (is_supported * torch.arange(1, len(classes) + 1)).amax(1).clamp(min=1).numpy()
    sizes[prediction.class_index < 0] = 0
    sets = ([classes[index] for index in row[:size]] for row, size in zip(ranking.numpy(), sizes, strict=True))
    return PredictionWithSets(**vars(prediction), label_set=np.fromiter(sets, object, len(sizes)))
