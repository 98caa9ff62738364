"""Measures of weighted images: the one home of their formulae.

Weights are [N, W], and each column sums to 1. A measure is [W], with a value for each column. `metrics` passes one
even column, and a comparison adds the replicates of the Bayesian bootstrap.
"""

from typing import NamedTuple

import numpy as np

from pyroset.data.samples import Samples

REPLICATES, ECE_BINS = 200, 15
_ROUNDING = 1e-9

Measures = dict[str, np.ndarray]


def image_weights(images: Samples) -> np.ndarray:
    """[N, 1 + REPLICATES] Columns sum to 1, and the first is even.

    They follow from an image's group, so an image has the same ones in every row and seed, as has a near-copy of it.
    """
    seeds = images.group_ids.astype(np.uint64).tolist()
    weights = np.array([np.r_[1, np.random.default_rng(seed).exponential(size=REPLICATES)] for seed in seeds])
    return weights / weights.sum(0)


def confidence_bins(probs: np.ndarray) -> np.ndarray:
    return np.minimum((probs.max(1) * ECE_BINS).astype(int), ECE_BINS - 1)


def probability_scores(probs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Measures:
    bins, error = confidence_bins(probs), probs.max(1) - (probs.argmax(1) == truth)
    of_truth = probs[np.arange(len(truth)), truth]
    return {
        "nll": -np.log(np.maximum(of_truth, np.finfo(float).tiny)) @ weights,
        "brier": (np.square(probs).sum(1) - 2 * of_truth + 1) @ weights,
        "ece": np.abs((error * (bins == np.unique(bins)[:, None])) @ weights).sum(0),
    }


class Scores(NamedTuple):
    values: np.ndarray
    weights: np.ndarray

    def share_up_to(self, thresholds: np.ndarray) -> np.ndarray:
        """[thresholds, W]"""
        order = self.values.argsort()
        cumulative = np.pad(self.weights[order].cumsum(0), ((1, 0), (0, 0)))
        return cumulative[np.searchsorted(self.values[order], thresholds, side="right")]


def caught(known: Scores, unknown: Scores, share: float) -> np.ndarray:
    """The share of unknowns that score above all but `share` of the knowns. One that ties with those is missed."""
    kept, missed = known.share_up_to(known.values), unknown.share_up_to(known.values)
    return 1 - missed.min(0, where=kept >= 1 - share - _ROUNDING, initial=1)


def curves(known: Scores, correct: np.ndarray, unknown: Scores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[thresholds, W] As the threshold rises: knowns kept, knowns kept that are `correct`, and unknowns missed."""
    thresholds = np.unique(np.concatenate([[-np.inf], known.values, unknown.values]))
    right = Scores(known.values[correct], known.weights[correct])
    return known.share_up_to(thresholds), right.share_up_to(thresholds), unknown.share_up_to(thresholds)


def separation(known: Scores, correct: np.ndarray, unknown: Scores) -> Measures:
    kept, right, missed = curves(known, correct, unknown)
    return {
        "caught_at_5": (caught_at_5 := caught(known, unknown, 0.05)),
        "auroc": np.trapezoid(kept, missed, axis=0),
        "fpr95_knowns_rejected": 1 - kept.max(0, where=missed <= 0.05 + _ROUNDING, initial=0),
        "fpr95_unknowns_accepted": 1 - caught_at_5,
        "oscr": np.trapezoid(right, missed, axis=0),
    }
