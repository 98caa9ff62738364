"""How much an encoder's earlier views count for the class head: little for objects, and much for textures."""

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_IMAGES = 1500
_WEIGHTS, _RIDGE = (0.03, 0.3, 1.0, 3.0), 0.03


def choose_feature_weights(scaled: Tensor, labels: Tensor, n_first: int) -> Tensor:
    """[D] Factors for standardised features [N, D], of which the first `n_first` are the last layer's.

    The others together get the share of the variance, of a few, with which a kernel ridge regression best predicts
    each image's class from the other images. The factors leave the mean variance as it was.
    """
    points, factors = scaled.cpu().double(), torch.ones(scaled.shape[1], dtype=torch.float64)
    first, others = (torch.cdist(x, x).square() for x in (points[:, :n_first], points[:, n_first:]))
    if first.sum() > 0 and others.sum() > 0:
        candidates = [weight * float(first.sum() / others.sum()) for weight in _WEIGHTS]
        best = min(candidates, key=lambda weight: _leave_one_out_error(first + weight * others, labels.cpu()))
        factors[n_first:] = best**0.5
        factors *= ((first + others).sum() / (first + best * others).sum()).sqrt()
    return factors.float().to(scaled.device)


def _leave_one_out_error(squared_distances: Tensor, labels: Tensor) -> float:
    """Of an RBF regression on one-hot labels Y. With A = (K + λI)⁻¹, image i's residual is (A·Y)ᵢ / Aᵢᵢ."""
    kernel = (-squared_distances / squared_distances.mean()).exp()
    inverse = torch.linalg.inv(kernel + _RIDGE * torch.eye(len(kernel)))
    residuals = inverse @ F.one_hot(labels).double() / inverse.diagonal()[:, None]
    return residuals.square().sum().item()
