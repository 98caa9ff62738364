"""How much each of an encoder's views counts for the class head: late ones for objects, and early ones for textures."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.model.scores.features import ridge_inverse

MAX_IMAGES = 1000
_WEIGHTS, _OTHERS_AT_FIRST, _OTHERS_UNJUDGED, _RIDGE = (0.01, 0.1, 0.3, 1.0, 3.0), 0.3, 0.05, 0.03


def choose_shares(scaled: Tensor, labels: Tensor, view_widths: list[int]) -> Tensor:
    """[V] Each view's share of the variance, from standardised features [N, D].

    Each in turn gets the share, of a few, with which a kernel ridge regression best predicts each image's class from
    the other images. The first, which is the last layer, is ahead until it is judged last.
    """
    if len(view_widths) == 1:
        return torch.ones(1)
    if labels.bincount().max() < 2:  # no image can vouch for another
        return F.normalize(torch.tensor([1.0] + [_OTHERS_UNJUDGED] * (len(view_widths) - 1)), 1, 0)
    distances = torch.stack([torch.cdist(x, x).square() for x in scaled.cpu().double().split(view_widths, 1)])
    spreads = distances.mean((1, 2)) + 1e-9
    weights = torch.tensor([1.0] + [_OTHERS_AT_FIRST] * (len(view_widths) - 1), dtype=torch.float64)
    for view in reversed(range(len(view_widths))):
        candidates = [weights.index_fill(0, torch.tensor(view), weight) for weight in _WEIGHTS]
        weights = min(
            candidates, key=lambda x: _leave_one_out_error(torch.tensordot(x / spreads, distances, 1), labels.cpu())
        )
    return (weights / weights.sum()).float()


def feature_weights(scaled: Tensor, shares: Tensor, view_widths: list[int]) -> Tensor:
    """[D] Factors that give each view its share, and leave the total variance as it was."""
    spreads = torch.stack([x.sum() for x in scaled.cpu().var(0, correction=0).split(view_widths)]) + 1e-9
    return (shares * spreads.sum() / spreads).sqrt().repeat_interleave(torch.tensor(view_widths)).to(scaled.device)


def _leave_one_out_error(squared_distances: Tensor, labels: Tensor) -> float:
    """Of an RBF regression on one-hot labels Y. With A = (K + λI)⁻¹, image i's residual is (A·Y)ᵢ / Aᵢᵢ."""
    inverse = ridge_inverse((-squared_distances / (squared_distances.mean() + 1e-12)).exp(), _RIDGE)
    residuals = inverse @ F.one_hot(labels).double() / inverse.diagonal()[:, None]
    return residuals.square().sum().item()
