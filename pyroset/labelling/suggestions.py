"""Active learning: the images to label are those that the model is unsure of, and that are unlike each other."""

import numpy as np
import torch
from torch import Tensor

from pyroset.predictive.prediction import Prediction

MAX_COUNT = 1000
_SHORTLIST = 4000


def acquisition_scores(prediction: Prediction) -> np.ndarray:
    """[N] Eq. 5's entropy, which holds either head's doubt.

    A sure "unknown" counts as much as a toss-up: it may be a new class, and no label has confirmed it.
    """
    p_unknown = prediction.probs[:, -1]
    return np.maximum(prediction.entropy, np.log(2) * p_unknown)


def shortlist(scores: np.ndarray) -> np.ndarray:
    """The indices of the highest acquisition scores, in rising order of index."""
    return np.sort(np.argsort(-scores, kind="stable")[:_SHORTLIST])


def diverse_subset(points: Tensor, scores: np.ndarray, count: int) -> np.ndarray:
    """Indices into `points` [N, D]. Greedily, the largest score times squared distance to the nearest pick so far."""
    typical_distance = points.var(0, correction=0).sum().sqrt().item() + 1e-6
    gain = torch.from_numpy(scores) + 1e-9
    squared_distance, picks = torch.ones_like(gain), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int((gain * squared_distance).argmax()))
        squared_distance = squared_distance.minimum(((points - points[pick]).norm(dim=1) / typical_distance).square())
        squared_distance[pick] = -1
    return np.array(picks, np.int64)
