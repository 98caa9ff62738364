"""Predictions as rows of a table, a chunk at a time, from this process or from workers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base.cluster import ordered_map
from pyroset.base.messages import progress, warn
from pyroset.data.arrays import load_arrays
from pyroset.data.images import Images
from pyroset.data.stores import Array, Files, Store
from pyroset.model.classifier import OpenSetClassifier, load
from pyroset.model.storage import MODEL_FILE
from pyroset.predictive.conformal import excess_rejections
from pyroset.predictive.prediction import Prediction

_SCORES = ("unknown_score", "p_value", "entropy", "mutual_information", "mc_error")
COLUMNS = ("source", "label", "confidence", "p_unknown", "best_known", *_SCORES, "verdict", "error")
_CHUNK = 1024

Row = dict[str, str | float | None]
_Answer = tuple[Prediction, dict[int, str]]


@dataclass(frozen=True, eq=False)
class _ArrayRows:
    path: str
    key: str
    rows: np.ndarray


def _portable(images: Images) -> list[Files | _ArrayRows]:
    """Where the images lie, without their content: workers read their own files."""
    parts: list[Files | _ArrayRows] = []
    for store, rows in images.stretches():
        if isinstance(store, Array):
            parts.append(_ArrayRows(os.path.abspath(store.origin), store.key, rows))
        else:
            parts.append(Files([os.path.abspath(store.name(row)) for row in rows]))
    return parts


# The time of the last change is part of each key: a long-lived worker must notice a new file of the same name.
@lru_cache(maxsize=1)
def _model(path: str, changed: int, device: str) -> OpenSetClassifier:
    return load(path, device=device)


@lru_cache(maxsize=2)
def _array(path: str, changed: int, key: str) -> Store:
    arrays = load_arrays(Path(path))
    return Array(arrays[key] if key else next(x for x in arrays.values() if x.ndim > 1 and x.shape[1:] != (1,)), path)


def _answer(model: OpenSetClassifier, rate: float | None, images: Images) -> _Answer:
    outputs, errors = model._outputs(images, strict=False)
    return model._decide(outputs, rate), errors


def _answer_on_worker(path: str, device: str, rate: float | None, parts: list[Files | _ArrayRows]) -> _Answer:
    images = Images.join(
        Images.of(part)
        if isinstance(part, Files)
        else Images.of(_array(part.path, os.stat(part.path).st_mtime_ns, part.key))[part.rows]
        for part in parts
    )
    return _answer(_model(path, os.stat(path).st_mtime_ns, device), rate, images)


def predict_rows(
    path: Path, images: Images, reject_rate: float | None, device: str, client: Any = None
) -> Iterator[Row]:
    """A row for each image, in order. An image that cannot be read has `source` and `error` alone."""
    model = load(path, device=device if client is None else "cpu")
    rate = model._rate(reject_rate)
    answers: Iterator[_Answer]
    if client is None:
        answers = map(partial(_answer, model, rate), images.chunks(_CHUNK))
    else:
        task = partial(_answer_on_worker, os.path.abspath(path / MODEL_FILE if path.is_dir() else path), device, rate)
        answers = ordered_map(client, task, map(_portable, images.chunks(_CHUNK)))
    return _rows(images, answers, model.classes, rate)


def _rows(images: Images, answers: Iterator[_Answer], classes: list[str], rate: float | None) -> Iterator[Row]:
    rejected = total = 0
    chunks = zip(images.chunks(_CHUNK), answers, strict=True)
    for chunk, (prediction, errors) in progress(chunks, "predicting", -(-len(images) // _CHUNK)):
        derived = {
            "p_unknown": prediction.probs[:, -1],
            "best_known": np.array(classes)[prediction.known_probs.argmax(1)],
        }
        columns = [(derived[name] if name in derived else getattr(prediction, name)).tolist() for name in COLUMNS[1:-1]]
        values = zip(*columns, strict=True)
        for index, source in enumerate(chunk.names()):
            middle = [None] * len(columns) if index in errors else next(values)
            yield dict(zip(COLUMNS, (source, *middle, errors.get(index)), strict=True))
        rejected, total = rejected + int((prediction.class_index < 0).sum()), total + len(prediction)
    if total < len(images):
        warn(f"{len(images) - total:,} of {len(images):,} images could not be read; see the error column")
    if rate and (message := excess_rejections(rejected, total, rate)):
        warn(message)
