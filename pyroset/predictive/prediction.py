"""What `predict` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from pyroset.data.names import UNKNOWN
from pyroset.predictive.calibration import VERDICTS, Calibration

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
    novelty_scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """[N, S] Standardised. S is 0 under the paper's recipe."""
    label_set: np.ndarray | None = None
    """[N] With a coverage, a list each: the classes that cannot be ruled out, the likeliest first."""
    parent_choices: np.ndarray | None = None
    """[N, 2] If the model has parents: the best known class's, and the one that the image gets if rejected."""

    @classmethod
    def of(cls, numbers: Mapping[str, Any], classes: list[str]) -> Self:
        """From tensors or arrays, with a `verdict_index`, as `decide` gives them."""
        arrays = {name: np.asarray(values) for name, values in numbers.items()}
        arrays["label"] = np.array([*classes, UNKNOWN])[arrays["class_index"]]
        arrays["verdict"] = np.array(VERDICTS)[arrays.pop("verdict_index")]
        return cls(**arrays)

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> Self:
        return cls(**{name: np.concatenate([getattr(x, name) for x in parts]) for name in parts[0].arrays()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def select(self, which: np.ndarray) -> Self:
        return type(self)(**{name: values[which] for name, values in self.arrays().items()})

    def decided_by(self, calibration: Calibration, classes: list[str]) -> Self:
        """What the same heads said, under another threshold. A changed label's `mc_error` is not known."""
        decision = calibration.decide(*map(torch.from_numpy, (self.unknown_score, self.probs[:, -1], self.known_probs)))
        mc_error = np.where(decision["class_index"].numpy() == self.class_index, self.mc_error, np.nan)
        return self.of(self.arrays() | decision | {"mc_error": mc_error}, classes)

    @property
    def confidence(self) -> np.ndarray:
        """[N] The probability of `label`."""
        return self.probs[np.arange(len(self)), self.class_index]

    @property
    def parent(self) -> np.ndarray:
        """[N] That of `label`. A rejected image gets the one that it belongs to, or else an empty string."""
        if self.parent_choices is None:
            return np.full(len(self), "")
        return np.where(self.class_index >= 0, *self.parent_choices.T)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each image, with every field that has one number or word for it, `confidence` and `p_unknown`."""
        import pandas

        columns = {name: values for name, values in self.arrays().items() if values.ndim == 1}
        columns |= {"confidence": self.confidence, "p_unknown": self.probs[:, -1]}
        return pandas.DataFrame(columns if self.parent_choices is None else columns | {"parent": self.parent})

    def __len__(self) -> int:
        return len(self.label)
