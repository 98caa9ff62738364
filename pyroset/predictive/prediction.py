"""What `predict` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pyroset.data.names import UNKNOWN
from pyroset.predictive.decision import VERDICTS, Decision

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Prediction:
    """One row per image; K known classes. Every score rises with "unknown"."""

    label: np.ndarray
    """[N] A class name, or "unknown"."""
    class_index: np.ndarray
    """[N] Index into `model.classes`; -1 for unknown."""
    probs: np.ndarray
    """[N, K+1] Eq. 4, unknown last."""
    known_probs: np.ndarray
    """[N, K] The mean of p(y | s=C, x)."""
    unknown_score: np.ndarray
    """[N] Log odds of unknown."""
    p_value: np.ndarray
    """[N] Conformal p-value against held-out known images."""
    entropy: np.ndarray
    """[N] Eq. 5, in nats."""
    mutual_information: np.ndarray
    """[N] The part of the entropy that comes from the weights."""
    mc_error: np.ndarray
    """[N] Monte Carlo standard error of `confidence`."""
    verdict: np.ndarray
    """[N] "unknown", "unfamiliar", "doubtful", "ambiguous" or "confident"."""

    @property
    def confidence(self) -> np.ndarray:
        """[N] The probability of `label`."""
        return self.probs[np.arange(len(self)), self.class_index]

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each image, with every field that has one number or word for it, `confidence` and `p_unknown`."""
        import pandas

        columns = {name: values for name, values in vars(self).items() if values.ndim == 1}
        return pandas.DataFrame(columns | {"confidence": self.confidence, "p_unknown": self.probs[:, -1]})

    def __len__(self) -> int:
        return len(self.label)


@dataclass(frozen=True, eq=False)
class PredictionWithSets(Prediction):
    """What `predict` returns when it is given a coverage."""

    label_set: np.ndarray
    """[N] A list for each image, of the classes that cannot be ruled out, the likeliest first. Empty for unknown."""


def as_prediction(decision: Decision, classes: list[str]) -> Prediction:
    arrays = {name: tensor.numpy() for name, tensor in zip(Decision._fields, decision, strict=True)}
    verdict = np.array(VERDICTS)[arrays.pop("verdict_index")]
    return Prediction(label=np.array([*classes, UNKNOWN])[arrays["class_index"]], verdict=verdict, **arrays)
