"""The measures of a classifier that can reject. Scores rise with "unknown"; shares lie in 0..1."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from pyroset.predictive import bootstrap
from pyroset.predictive.prediction import Prediction


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    return float(roc_auc_score(np.repeat([0, 1], [len(known), len(unknown)]), np.concatenate([known, unknown])))


def evenly_weighted(values: np.ndarray) -> bootstrap.Scores:
    return bootstrap.Scores(values, np.ones((len(values), 1)) / len(values))


def separation(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> dict[str, float]:
    measures = bootstrap.separation(evenly_weighted(known), correct, evenly_weighted(unknown))
    return {key: abs(round(x.item(), 10)) for key, x in measures.items()}  # summed weights miss 0 and 1 by a hair


def reliability(probs: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean top-label confidence and accuracy of each bin that is not empty."""
    confidence, bins = probs.max(1), bootstrap.confidence_bins(probs)
    count, stated, right = (np.bincount(bins, x) for x in (None, confidence, probs.argmax(1) == truth))
    return count[count > 0], stated[count > 0] / count[count > 0], right[count > 0] / count[count > 0]


def probability_scores(probs: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    measures = bootstrap.probability_scores(probs, truth, evenly_weighted(truth).weights)
    return {key: x.item() for key, x in measures.items()}


def known_metrics(prediction: Prediction, truth: np.ndarray) -> dict[str, float]:
    return {
        "images": len(truth),
        "accuracy": float((prediction.class_index == truth).mean()),
        "closed_set_accuracy": float((prediction.known_probs.argmax(1) == truth).mean()),
        "rejected": float((prediction.class_index < 0).mean()),
        **probability_scores(prediction.probs, truth),
        **{f"closed_set_{key}": x for key, x in probability_scores(prediction.known_probs, truth).items()},
    }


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


def headline(metrics: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """By unknown set, the measures that a display opens with, by title. With no known image, only the last exists."""
    return {
        name: {
            "caught at 5%": x.get("caught_at_5"),
            "knowns rejected": metrics["known"] and metrics["known"]["rejected"],
            "AUROC": x.get("auroc"),
            "unknowns rejected": x["rejected"],
        }
        for name, x in metrics["unknown"].items()
    }


def headline_key(n_known: int) -> str:
    few = " With under 20 of those, 5% is no image, so it is the share above them all." if n_known < 20 else ""
    return (
        f"Caught at 5% is the share of unknowns that score above all but at most 5% of the known test images.{few} "
        "Rejected is what a model's own threshold really rejects."
    )


def forecast_measures(found: dict[str, Any]) -> dict[str, dict[str, float]]:
    """By title: caught at 5%, or at the least share that the images allow; AUROC; and caught at the other shares."""
    ordered = sorted(found["caught"], key=lambda x: x["reject_rate"] != 0.05)
    caught = [(f"caught at {100 * x['reject_rate']:.3g}%", x) for x in ordered]
    return dict([*caught[:1], ("AUROC", found["auroc"]), *caught[1:]])
