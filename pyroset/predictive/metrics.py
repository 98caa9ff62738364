"""The measures of a classifier that can reject. Scores rise with "unknown"; shares lie in 0..1."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from pyroset.predictive.conformal import RATES, least_rate
from pyroset.predictive.prediction import Prediction

ECE_BINS = 15


def _labels_and_scores(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat([0, 1], [len(known), len(unknown)]), np.concatenate([known, unknown])


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    return float(roc_auc_score(*_labels_and_scores(known, unknown)))


def roc(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knowns rejected and unknowns caught, as the threshold falls."""
    return roc_curve(*_labels_and_scores(known, unknown), drop_intermediate=False)[:2]


def fpr95(known: np.ndarray, unknown: np.ndarray) -> float:
    """The share of knowns rejected when 95% of unknowns are caught."""
    rejected, caught = roc(known, unknown)
    return float(rejected[np.searchsorted(caught, 0.95)])


def oscr_curve(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unknowns accepted, and knowns accepted and correct, as the threshold rises."""
    thresholds = np.unique(np.concatenate([[-np.inf], known, unknown]))
    accepted = np.searchsorted(np.sort(unknown), thresholds, side="right") / len(unknown)
    return accepted, np.searchsorted(np.sort(known[correct]), thresholds, side="right") / len(known)


def separation(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> dict[str, float]:
    accepted, right = oscr_curve(known, correct, unknown)
    return {
        "auroc": auroc(known, unknown),
        "fpr95_knowns_rejected": fpr95(known, unknown),
        "fpr95_unknowns_accepted": fpr95(-unknown, -known),
        "oscr": float(np.trapezoid(right, accepted)),
    }


def confidence_bins(probs: np.ndarray) -> np.ndarray:
    return np.minimum((probs.max(1) * ECE_BINS).astype(int), ECE_BINS - 1)


def log_losses(probs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probs[np.arange(len(truth)), truth], np.finfo(float).tiny))


def squared_errors(probs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.square(probs).sum(1) - 2 * probs[np.arange(len(truth)), truth] + 1


def reliability(probs: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean top-label confidence and accuracy of each bin that is not empty."""
    confidence, bins = probs.max(1), confidence_bins(probs)
    count, stated, right = (np.bincount(bins, x) for x in (None, confidence, probs.argmax(1) == truth))
    return count[count > 0], stated[count > 0] / count[count > 0], right[count > 0] / count[count > 0]


def probability_scores(probs: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    count, stated, right = reliability(probs, truth)
    return {
        "nll": float(log_losses(probs, truth).mean()),
        "brier": float(squared_errors(probs, truth).mean()),
        "ece": float(count @ np.abs(stated - right) / len(truth)),
    }


def known_metrics(prediction: Prediction, truth: np.ndarray) -> dict[str, float]:
    return {
        "images": len(truth),
        "accuracy": float((prediction.class_index == truth).mean()),
        "closed_set_accuracy": float((prediction.known_probs.argmax(1) == truth).mean()),
        "rejected": float((prediction.class_index < 0).mean()),
        **probability_scores(prediction.probs, truth),
        **{f"closed_set_{key}": x for key, x in probability_scores(prediction.known_probs, truth).items()},
    }


def by_rate(known: Prediction, unknown: dict[str, Prediction], n_calibration: int) -> list[dict[str, Any]]:
    """What each of a few reject rates would cost and catch, where the calibration images can honour it."""
    return [
        {
            "reject_rate": rate,
            "knowns_rejected": float((known.p_value <= rate).mean()) if len(known) else None,
            "caught": {name: float((x.p_value <= rate).mean()) for name, x in unknown.items()},
        }
        for rate in RATES
        if rate >= least_rate(n_calibration)
    ]


def evaluate(
    known: Prediction, truth: np.ndarray, unknown: dict[str, Prediction], seen_kinds: tuple[str, ...] = ()
) -> dict[str, Any]:
    """With no known image, "known" is None and the unknown sets have no measure that needs one."""
    sets = {}
    for name, other in unknown.items():
        sets[name] = {
            "images": len(other),
            "seen_in_training": name in seen_kinds,
            "rejected": float((other.class_index < 0).mean()),
            **probability_scores(other.probs, np.full(len(other), other.known_probs.shape[1])),
        }
        if len(truth):
            sets[name] |= separation(known.unknown_score, known.known_probs.argmax(1) == truth, other.unknown_score)
    return {"known": known_metrics(known, truth) if len(truth) else None, "unknown": sets}
