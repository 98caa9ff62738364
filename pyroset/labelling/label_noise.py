"""How likely each label is to be wrong, by a kernel regression that never saw the image.

An image's label is right, or is swapped for another class's, or the image is a stray of no class. The out-of-fold
class probabilities weigh the first two, and its out-of-fold novelty scores weigh the third.
"""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.model.scores import VIEW_SCORES
from pyroset.model.scores.features import MIN_ANGLE_WIDTH, Features, Space, squared_distances
from pyroset.model.scores.standardisation import Standardisation

_LANDMARKS, _RIDGE, _BATCH_SIZE = 1536, 0.5, 2048
_MAX_TO_FIT_NOISE, _MAX_COVARIANCE, _NOVELTY_FOLDS = 2000, 5000, 5
_STRAY_RATE, _STRAY_SHIFT = 0.01, 3.0  # a stray's novelty is taken to lie this many standard deviations out


def label_noise(points: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[N] each: the log odds of swapped against right, those of stray, and the class that a swapped label should be.

    `points` [N, D] are in a random order, on the CPU, with class indices and folds [N].
    """
    points = points - points.mean(0)
    points = points / (2 * points.square().sum(1).mean()).sqrt().clamp(min=1e-12)  # a mean squared distance of 1
    right, swapped, other = torch.zeros(len(labels)), torch.full((len(labels),), -torch.inf), labels
    if labels.any():
        features = _nystroem_features(points)
        for _ in range(2):  # the second time, without the labels that the first one doubts
            support = _out_of_fold(features, labels, folds, is_trusted=right > swapped)
            right, swapped = _label_likelihoods(support, labels)
        other = support.scatter(1, labels[:, None], -torch.inf).argmax(1)
    novelty = _novelty(points, labels, folds % _NOVELTY_FOLDS, is_trusted=right > swapped)
    stray = log(_STRAY_RATE / (labels.max() + 1)) + _STRAY_SHIFT * (novelty - _STRAY_SHIFT / 2)
    # No other fold can vouch for a class that lies wholly in one.
    is_alone = (torch.stack([labels, folds]).unique(dim=1)[0].bincount() < 2)[labels]
    swapped, stray = ((x - right).masked_fill(is_alone, -torch.inf) for x in (swapped, stray))
    return swapped, stray, other


def _novelty(points: Tensor, labels: Tensor, folds: Tensor, is_trusted: Tensor) -> Tensor:
    """[N] The mean of the set head's kinds of novelty score, each out of fold, and standardised."""
    total, by_angle = torch.zeros(len(points)), points.shape[1] >= MIN_ANGLE_WIDTH
    for fold in folds.unique():
        known = ((folds != fold) & is_trusted).nonzero()[:_MAX_COVARIANCE, 0]
        if len(known):
            bank = known[:_LANDMARKS]
            space = Space.fit(points[known], labels[known], points[bank], points[:0], are_directions=by_angle)
            fitted_on = space.features_of_bank(points[bank])
            fitted = [score for kind in VIEW_SCORES if (score := kind.fit(fitted_on, labels[bank])) is not None]
            batches = (Features(x, space) for x in points[folds == fold].split(_BATCH_SIZE))
            scores = torch.cat([torch.stack([score(x) for score in fitted], 1) for x in batches])
            total[folds == fold] = Standardisation.of(scores)(scores).mean(1)
    return Standardisation.of(total)(total)


def _nystroem_features(points: Tensor) -> Tensor:
    """[N, M], whose inner products are those of an RBF kernel."""
    landmarks = points[:_LANDMARKS]
    kernel = (-squared_distances(landmarks, landmarks)).exp().double() + 1e-3 * torch.eye(len(landmarks))
    whitening = torch.linalg.inv(torch.linalg.cholesky(kernel)).T.float()
    return in_batches(lambda x: (-squared_distances(x, landmarks)).exp() @ whitening, points, _BATCH_SIZE)


def _out_of_fold(features: Tensor, labels: Tensor, folds: Tensor, is_trusted: Tensor) -> Tensor:
    """[N, K] A ridge regression on one-hot labels. Each fold's own terms are taken out of the normal equations."""
    targets, trusted = F.one_hot(labels).float(), features * is_trusted[:, None]
    gram, moments = trusted.T @ trusted + _RIDGE * torch.eye(features.shape[1]), trusted.T @ targets
    support = torch.empty_like(targets)
    for fold in folds.unique():
        own = trusted[is_held_out := folds == fold]
        factor = torch.linalg.cholesky(gram - own.T @ own)
        support[is_held_out] = features[is_held_out] @ torch.cholesky_solve(
            moments - own.T @ targets[is_held_out], factor
        )
    return support


def _label_likelihoods(support: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """[N] The log probability of each label and its being right, and of it and its being swapped.

    The class probabilities are a softmax of `support`. Maximum likelihood gives its sharpness, and the swap rate.
    """

    def log_joint(rows: slice, sharpness: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, given = (sharpness * support[rows]).log_softmax(1), labels[rows, None]
        own, others = log_probs.gather(1, given)[:, 0], log_probs.scatter(1, given, -torch.inf).logsumexp(1)
        return own + (1 - rate).log(), others + (rate / (support.shape[1] - 1)).log()

    sharpnesses, rates, sample = torch.logspace(0.3, 1.7, 22), torch.logspace(-2.5, -0.6, 20), slice(_MAX_TO_FIT_NOISE)
    likelihoods = torch.stack([torch.logaddexp(*log_joint(sample, x, rates[:, None])).sum(1) for x in sharpnesses])
    best_sharpness, best_rate = divmod(int(likelihoods.argmax()), len(rates))
    return log_joint(slice(None), sharpnesses[best_sharpness], rates[best_rate])
