"""Which unlabelled images to label: those that the model is unsure of, and that are unlike each other."""

import numpy as np
import torch
from torch import Tensor

from pyroset.network import Network
from pyroset.predictive import Prediction

MAX_COUNT = 1000
_CANDIDATES = 4000


def candidates(prediction: Prediction) -> np.ndarray:
    """The rows worth a second look, in rising order."""
    return np.sort(np.argsort(-prediction.entropy, kind="stable")[:_CANDIDATES])


@torch.no_grad()
def spread_out(network: Network, features: Tensor, entropy: np.ndarray, count: int) -> np.ndarray:
    """Greedily, the largest entropy (Eq. 5, so either head's doubt) times distance to the nearest pick so far."""
    points = network.scaler(features).cpu()
    typical = points.var(0, correction=0).sum().sqrt().item() + 1e-6
    worth = torch.from_numpy(entropy) + 1e-9
    novelty, picks = torch.ones(len(points), dtype=worth.dtype), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int((worth * novelty).argmax()))
        novelty = novelty.minimum(((points - points[pick]).norm(dim=1) / typical).square())
        novelty[pick] = -1
    return np.array(picks, np.int64)
