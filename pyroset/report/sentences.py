"""A decision in plain words."""

from pyroset.analysis.explanation import Explained
from pyroset.model.scores.base import meaning_of
from pyroset.predictive.calibration import AMBIGUOUS_BELOW


def sentence(explained: Explained, index: int) -> str:
    if explained.prediction.class_index[index] < 0:
        return _of_rejected(explained, index)
    prediction, classes, rate = explained.prediction, explained.model.classes, explained.model.reject_rate
    probs, p_unknown = prediction.known_probs[index], prediction.probs[index, -1]
    sureness = f" ({_share(prediction.confidence[index])} sure)" if len(classes) > 1 else ""
    odder = _share(prediction.p_value[index])
    label = prediction.label[index]
    if p_unknown > 0.5 and rate is not None:  # with no rate, such an image is rejected
        words = [
            f"Probably unknown ({_share(p_unknown)}), but accepted as “{label}”: {odder} of known images look odder, "
            f"and only the oddest {100 * rate:.3g}% are rejected."
        ]
    else:
        words = [f"Accepted as “{label}”{sureness}: {odder} of known images look odder."]
        if prediction.verdict[index] == "doubtful":
            words.append(f"It is doubtful, with a probability of unknown of {_share(p_unknown)}.")
    if probs.max() < AMBIGUOUS_BELOW:
        second = probs.argsort()[-2]
        words.append(f"It could also be “{classes[second]}” ({_share(prediction.probs[index, second])}).")
    if explained.is_outlined(index):
        words.append("The outlined region is unusual, but did not get it rejected.")
    return " ".join(words)


def _of_rejected(explained: Explained, index: int) -> str:
    prediction, model = explained.prediction, explained.model
    if (rate := model.reject_rate) is None:
        why = f"that is more probable ({_share(prediction.probs[index, -1])}) than any class."
    else:
        n_known = len(model.conformal.scores)
        n_odder = round(prediction.p_value[index] * (n_known + 1)) - 1
        odder_than = f"all but {n_odder:,} of the" if n_odder else "all"
        why = (
            f"it looks odder than {odder_than} {n_known:,} known images that set the threshold, "
            f"and the oddest {100 * rate:.3g}% are rejected."
        )
    parts = dict(zip(model.neck.score_names, explained.parts.mean[index].tolist(), strict=True))
    return " ".join([f"Rejected as unknown: {why}", *([_chief_reason(parts)] if parts else [])])


def _chief_reason(parts: dict[str, float]) -> str:
    """The scores of one kind count together, since each view has its own."""
    return max(map(meaning_of, parts), key=lambda meaning: sum(x for k, x in parts.items() if meaning_of(k) == meaning))


def _share(value: float) -> str:
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"
