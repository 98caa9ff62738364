"""`pyroset.fit` behind scikit-learn's interface."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import nn
from torch.utils.data import DataLoader, Dataset

from pyroset.api import fit
from pyroset.base.errors import PyrosetError
from pyroset.data.inputs import as_column, as_labels
from pyroset.data.names import UNKNOWN
from pyroset.deploy.renumbering import is_hard_vote, renumberings
from pyroset.guides import Guide
from pyroset.predictive.prediction import Prediction


class EstimatorError(PyrosetError, ValueError):
    """scikit-learn and its callers expect a `ValueError`."""


class OpenSetEstimator(ClassifierMixin, BaseEstimator):
    """A classifier that predicts `unknown_label` for what is of no class. X is images, or a table of features.

    Args:
        unknown_label: What `predict` gives a rejected image, and what marks a negative in y. "auto" is -1 for
            numbers, and "unknown" for text.
        encoder: As for `pyroset.fit`, like all the others, but "auto" takes a two-dimensional X as features.

    Attributes:
        classes_: The known labels, sorted, in y's own type. Where scikit-learn has renumbered y, it expects the
            negatives' number among them too, whose probability is always 0.
        unknown_label_: `unknown_label`, with "auto" resolved.
        model_: The `OpenSetClassifier`, to save, export or explain with.

    Example:
        >>> cross_val_score(make_pipeline(PCA(30), OpenSetEstimator(reject_rate=0.05)), X, y)
    """

    _renumberings: Sequence[np.ndarray] = ()

    def __init__(
        self,
        *,
        unknown_label: Any = "auto",
        unknown: Any = None,
        unlabeled: Any = None,
        descriptions: Any = None,
        unknown_descriptions: Any = None,
        parents: Any = None,
        guide: str | Guide = "dropout",
        set_guide: str | Guide | None = None,
        recipe: str = "robust",
        encoder: str | nn.Module = "auto",
        draws: int = 100,
        reject_rate: float | None = None,
        per_class: bool = False,
        seed: int = 0,
        device: str = "auto",
        validation: Any = None,
        options: Mapping[str, object] | Sequence[str] | None = None,
    ) -> None:
        self.unknown_label, self.unknown, self.unlabeled = unknown_label, unknown, unlabeled
        self.descriptions, self.unknown_descriptions, self.parents = descriptions, unknown_descriptions, parents
        self.guide, self.set_guide, self.recipe, self.encoder = guide, set_guide, recipe, encoder
        self.draws, self.reject_rate, self.seed, self.device = draws, reject_rate, seed, device
        self.per_class, self.validation, self.options = per_class, validation, options

    def __sklearn_clone__(self) -> Self:
        """The clone is told how its y will have been renumbered, since it may be fitted in another process."""
        clone = super().__sklearn_clone__()
        if found := renumberings(self._renumberings):
            clone._renumberings = found  # noqa: SLF001
        return clone

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` is as for `pyroset.fit`."""
        arguments = self.get_params(deep=False)
        del arguments["unknown_label"]
        with _as_value_errors():
            y = self._without_gaps(y)
            if self.encoder == "none" or (self.encoder == "auto" and _is_table(X)):
                (X, y), arguments["encoder"] = validate_data(self, X, y, ensure_min_samples=2), "none"
                if hasattr(self, "feature_names_in_"):  # `model_` then matches columns by name, as any model does
                    X = pd.DataFrame(X, columns=self.feature_names_in_)
            y = column_or_1d(y, warn=True)
            originals = self._originals(y)
            labels = y if originals is None else originals[y]
            unknown_label = _automatic(labels) if self.unknown_label == "auto" else self.unknown_label
            is_known = labels.astype(object) != unknown_label
            check_classification_targets(y[is_known])
            classes = np.unique(y if originals is not None else y[is_known])
            names = as_labels(_as_names(classes if originals is None else originals[classes], unknown_label)).tolist()
            if len(set(names) - {UNKNOWN}) < len(np.unique(y[is_known])):
                raise PyrosetError(
                    'two labels differ only in spaces or accents, or a class is called "unknown", which is kept for '
                    "what is of no class"
                )
            if isinstance(self.validation, tuple | list) and len(self.validation) == 2:
                arguments["validation"] = self.validation[0], _as_names(self.validation[1], unknown_label)
            for key in ("descriptions", "parents"):  # a fold may lack a class
                if isinstance(given := arguments[key], Mapping):
                    arguments[key] = {x: given[x] for x in given if as_labels([x])[0] in (*names, UNKNOWN)} or given
            self.model_ = fit(X, _as_names(labels, unknown_label), groups=groups, **arguments)
        if originals is not None:  # whoever renumbered them expects numbers back
            unknown_label = next((n for n, x in enumerate(originals.tolist()) if x == unknown_label), -1)
        self.classes_, self.unknown_label_ = classes, unknown_label
        self._columns = np.array([[*self.model_.classes, UNKNOWN].index(name) for name in names])
        return self

    def _originals(self, y: np.ndarray) -> np.ndarray | None:
        """The label that each number in y stands for, if it was renumbered. That holds for one fit alone."""
        if not (steps := self._renumberings):
            return None
        del self._renumberings
        return reduce(np.take, steps) if np.isin(y, range(len(steps[-1]))).all() and y.dtype.kind == "i" else None

    def _without_gaps(self, y: Any) -> Any:
        """pandas' missing values cannot be compared, and scikit-learn would turn nullable integers into floats."""
        y = as_column(y, "y") if isinstance(y, Iterator) else y.to_numpy() if isinstance(y, pd.Series) else y
        if (labels := np.asarray(y, object)).ndim:
            for index in np.flatnonzero(pd.isna(labels)):
                if labels.flat[index] is not None or self.unknown_label is not None:
                    raise PyrosetError(
                        f"y must have no missing label, such as NaN; label {index} is {labels.flat[index]}"
                    )
        return y

    def predict(self, X: Any) -> np.ndarray:
        """[N] A label of `classes_`, or `unknown_label_`."""
        class_index = self._predict(X).class_index
        if (class_index < 0).any() and self.unknown_label_ == -1 and is_hard_vote():
            raise EstimatorError("a hard vote has no label for a rejected image; put negatives in y, or vote softly")
        return _with_unknown(self.classes_[self._columns.argsort()], self.unknown_label_)[class_index]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, K] Each of `classes_`, given that the image is of one. `score_samples` says whether it is."""
        return np.pad(self._predict(X).known_probs, ((0, 0), (0, 1)))[:, self._columns]

    def score_samples(self, X: Any) -> np.ndarray:
        """[N] The log odds of known. As in scikit-learn's outlier detectors, lower is odder."""
        return -self._predict(X).unknown_score

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy over K + 1 labels: an image of no fitted class is right if it is rejected."""
        predicted, truth = self.predict(X).astype(object), column_or_1d(self._without_gaps(y)).astype(object)
        classes = set(self.classes_.tolist())
        truth[[label not in classes for label in truth]] = self.unknown_label_
        return float(np.average(predicted == truth, weights=sample_weight))

    def _predict(self, X: Any) -> Prediction:
        check_is_fitted(self, "model_")
        model = self.model_
        with _as_value_errors():
            X = validate_data(self, X, reset=False) if model.encoder.frame is None else X
            return model.inspect(model.samples(X)).prediction


def _is_table(X: Any) -> bool:
    """Images have three or four axes, or else are a list or a column of files."""
    if issparse(X) or isinstance(X, Dataset | DataLoader | Iterator):
        return issparse(X)
    first = np.asarray(X[:1] if isinstance(X, Sequence) or hasattr(X, "ndim") else X)  # pictures may differ in size
    return first.ndim <= 2 and (not first.size or any(isinstance(x, Number) for x in first.ravel().tolist()))


def _automatic(y: np.ndarray) -> int | str:
    if (labels := set(y.tolist())) == {-1, 1}:
        raise PyrosetError("-1 may be a class or mark negatives here; set unknown_label to -1, or to another label")
    return UNKNOWN if any(isinstance(label, str | bytes) for label in labels) else -1


def _as_names(y: Any, unknown_label: Any) -> list[Any]:
    return [UNKNOWN if x is not pd.NA and x == unknown_label else x for x in as_column(y, "labels")]


def _with_unknown(classes: np.ndarray, unknown_label: Any) -> np.ndarray:
    """In the least type that holds both. NumPy would turn numbers into text."""
    last = np.array([unknown_label])
    if {classes.dtype.kind, last.dtype.kind} <= set("buif"):
        dtype = np.result_type(classes, np.min_scalar_type(unknown_label))
    else:
        dtype = np.result_type(classes, last) if classes.dtype.kind == last.dtype.kind else np.dtype(object)
    return np.array([*classes.tolist(), unknown_label], dtype)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except PyrosetError as error:
        raise EstimatorError(str(error)) from None
