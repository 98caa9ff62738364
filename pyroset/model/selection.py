"""Which unlabelled images to label: those that the model is unsure of, and that are unlike each other."""

import numpy as np
import torch
from torch import Tensor

from pyroset.model.network import Network
from pyroset.predictive.prediction import Prediction

MAX_COUNT = 1000
_CANDIDATES = 4000


def worth(prediction: Prediction) -> np.ndarray:
    """Eq. 5's entropy, which holds either head's doubt.

    A sure "unknown" counts as much as a toss-up: it may be a new class, and no label has confirmed it.
    """
    return np.maximum(prediction.entropy, np.log(2) * prediction.probs[:, -1])


def candidates(worths: np.ndarray) -> np.ndarray:
    """The rows worth a second look, in rising order."""
    return np.sort(np.argsort(-worths, kind="stable")[:_CANDIDATES])


@torch.no_grad()
def spread_out(network: Network, features: Tensor, worths: np.ndarray, count: int) -> np.ndarray:
    """Greedily, the largest worth times squared distance to the nearest pick so far."""
    points = network.scaler(features).cpu()
    typical = points.var(0, correction=0).sum().sqrt().item() + 1e-6
    gain = torch.from_numpy(worths) + 1e-9
    novelty, picks = torch.ones(len(points), dtype=gain.dtype), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int((gain * novelty).argmax()))
        novelty = novelty.minimum(((points - points[pick]).norm(dim=1) / typical).square())
        novelty[pick] = -1
    return np.array(picks, np.int64)
