"""Batch prediction: a row of a table for each image, computed in this process or on workers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from pyroset.base.cluster import ordered_map, worker_number
from pyroset.base.devices import worker_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.data.arrays import load_arrays
from pyroset.data.samples import Samples
from pyroset.data.stores import Array, Content, FileItem, Files, Store
from pyroset.model.fitted import FittedModel
from pyroset.model.storage import model_file, read_model
from pyroset.predictive.conformal import excess_rejections
from pyroset.predictive.prediction import Prediction, PredictionWithSets

_SCORES = ("unknown_score", "p_value", "entropy", "mutual_information", "mc_error")
_PREDICTED = ("label", "confidence", "p_unknown", "best_known", *_SCORES, "verdict")
COLUMNS = ("source", *_PREDICTED, "error")
LABEL_SET = "label_set"
"""One more column, with a coverage."""
_BATCH_SIZE = 1024

Row = dict[str, str | float | list[str] | None]
_Answer = tuple[Prediction, dict[int, str]]
"""As `FittedModel.predict_readable` gives it."""


def columns(coverage: float | None) -> tuple[str, ...]:
    return COLUMNS if coverage is None else (*COLUMNS, LABEL_SET)


def predict_rows(
    path: Path,
    images: Samples,
    reject_rate: float | None,
    device: str,
    client: Any = None,
    precision: str = "float32",
    coverage: float | None = None,
) -> Iterator[Row]:
    """A row for each image, in order. An image that cannot be read has `source` and `error` alone."""
    model = read_model(path, device if client is None else "cpu")
    rate, images = model.resolve_rate(reject_rate), images.with_scale(model.input_scale)
    if coverage is not None:
        model.least_support(coverage, rate)  # refuses now, before any row is written
    answers: Iterator[_Answer]
    if client is None:
        model = model.in_precision(precision)
        answers = (model.predict_readable(batch, rate, coverage) for batch in images.batches(_BATCH_SIZE))
    else:
        task = partial(_answer_on_worker, os.path.abspath(model_file(path)), device, precision, rate, coverage)
        answers = ordered_map(client, task, map(_portable, images.batches(_BATCH_SIZE)))
    return _rows(images, answers, model.classes, rate, columns(coverage))


def _rows(
    images: Samples, answers: Iterator[_Answer], classes: list[str], rate: float | None, names: tuple[str, ...]
) -> Iterator[Row]:
    n_rejected = n_read = 0
    batches = list(images.batches(_BATCH_SIZE))
    for batch, (prediction, errors) in progress(zip(batches, answers, strict=True), "predicting", len(batches)):
        predicted = predicted_cells(prediction, classes)
        for position, source in enumerate(batch.names()):
            yield as_row(names, source, errors[position] if position in errors else next(predicted))
        n_rejected += int((prediction.class_index < 0).sum())
        n_read += len(prediction)
    if n_read < len(images):
        warn(f"{len(images) - n_read:,} of {len(images):,} images could not be read; see the error column")
    if rate and (message := excess_rejections(n_rejected, n_read, rate)):
        warn(message)


def as_row(names: tuple[str, ...], source: str, answer: Row | str) -> Row:
    """With the columns `names`, from one of `predicted_cells` or from the cause of an error."""
    return dict.fromkeys(names) | {"source": source} | ({"error": answer} if isinstance(answer, str) else answer)


def predicted_cells(prediction: Prediction, classes: list[str]) -> Iterator[Row]:
    derived = {"p_unknown": prediction.probs[:, -1], "best_known": np.array(classes)[prediction.known_probs.argmax(1)]}
    names = (*_PREDICTED, LABEL_SET) if isinstance(prediction, PredictionWithSets) else _PREDICTED
    values = [(derived[name] if name in derived else getattr(prediction, name)).tolist() for name in names]
    return (dict(zip(names, cells, strict=True)) for cells in zip(*values, strict=True))


@dataclass(frozen=True, eq=False)
class _ArraySlice:
    path: str
    key: str
    indices: np.ndarray


def _portable(images: Samples) -> list[Files | _ArraySlice]:
    """Where the images lie, without their content: workers read their own files."""
    parts: list[Files | _ArraySlice] = []
    for store, indices in images.stretches():
        if isinstance(store, Array):
            parts.append(_ArraySlice(os.path.abspath(store.origin), store.key, indices))
        else:
            parts.append(Files([_portable_file(cast(Files, store).items[index]) for index in indices]))
    return parts


def _portable_file(item: FileItem) -> FileItem:
    """A member of an archive is the exception, and is sent whole."""
    if not isinstance(item, Content):
        return os.path.abspath(item) if isinstance(item, str) else item
    try:
        return Content.of(item.name, item.read())
    except PyrosetError as error:
        return Content.unreadable(item.name, str(error))


def _answer_on_worker(
    path: str, device: str, precision: str, rate: float | None, coverage: float | None, parts: list[Files | _ArraySlice]
) -> _Answer:
    images = Samples.join(
        Samples.of(part)
        if isinstance(part, Files)
        else Samples.of(_array(part.path, os.stat(part.path).st_mtime_ns, part.key))[part.indices]
        for part in parts
    )
    model = _model(path, os.stat(path).st_mtime_ns, worker_device(device, worker_number()))
    return model.in_precision(precision).predict_readable(images, rate, coverage)


# The time of the last change is part of each key: a long-lived worker must notice a new file of the same name.
@lru_cache(maxsize=1)
def _model(path: str, changed: int, device: torch.device) -> FittedModel:
    return read_model(Path(path), device)


@lru_cache(maxsize=2)
def _array(path: str, changed: int, key: str) -> Store:
    arrays = load_arrays(Path(path))
    return Array(arrays[key] if key else next(x for x in arrays.values() if x.ndim > 1 and x.shape[1:] != (1,)), path)
