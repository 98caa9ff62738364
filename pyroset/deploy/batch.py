"""Batch prediction: a row of a table for each image, computed in this process or on workers."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from pyroset.base.cluster import ordered_map, worker_number
from pyroset.base.devices import worker_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.data.arrays import load_arrays
from pyroset.data.rows import Array, Content, Source
from pyroset.data.samples import Samples
from pyroset.model.model import Model
from pyroset.model.storage import load, model_file
from pyroset.predictive.prediction import Prediction

_SCORES = ("unknown_score", "p_value", "entropy", "mutual_information", "mc_error")
_PREDICTED = ("label", "confidence", "p_unknown", "best_known", *_SCORES, "verdict")
COLUMNS = ("source", *_PREDICTED, "error")
_BATCH_SIZE = 1024

T = TypeVar("T")
Row = dict[str, str | float | list[str] | None]
_Answer = tuple[Prediction, dict[int, str]]
"""The first fields of an `Inspection`."""


def columns(model: Model) -> tuple[str, ...]:
    optional = {"label_set": model.conformal.least_support, "parent": model.parents}
    return *COLUMNS, *(name for name, source in optional.items() if source is not None)


def describe(model: Model) -> dict[str, object]:
    """What a caller outside pyroset needs to know, to prepare the input and to read the rows."""
    frame, scale = model.encoder.frame, model.input_scale
    described: dict[str, object] = {"classes": model.classes, "reject_rate": model.reject_rate}
    if frame is None:
        return described | {"columns": scale.columns}
    return described | {"resizing": vars(frame) | {"min_side": scale.min_side_for(frame), "levels": scale.levels}}


def predict_rows(path: Path, images: Samples, device: str, client: Any = None, **options: Any) -> Iterator[Row]:
    """A row for each image, in order. An image that cannot be read has `source` and `error` alone.

    `options` are those of `Model.at`, and are refused now, before any row is written.
    """
    return _rows(images, *map_batches(_answer, path, images, device, client, **options))


def map_batches(
    work: Callable[[Model, Samples], T], path: Path, images: Samples, device: str, client: Any, **options: Any
) -> tuple[Model, Iterable[T]]:
    """The model at `path`, and its `work` on each batch of the `images`, in order."""
    if client is None:
        model = load(path, device=device).at(**options)
        return model, map(partial(work, model), images.batches(_BATCH_SIZE))
    model = load(path, device="cpu").at(options.get("rate"), options.get("coverage"))  # workers judge the precision
    task = partial(_on_worker, work, os.path.abspath(model_file(path)), device, options)
    return model, ordered_map(client, task, (_with_sources(x, _portable) for x in images.batches(_BATCH_SIZE)))


def _answer(model: Model, images: Samples) -> _Answer:
    return model.inspect(images, skip_unreadable=True)[:2]


def _rows(images: Samples, model: Model, answers: Iterable[_Answer]) -> Iterator[Row]:
    n_rejected = n_read = 0
    batches = list(images.batches(_BATCH_SIZE))
    for batch, (prediction, errors) in progress(zip(batches, answers, strict=True), "predicting", len(batches)):
        yield from as_rows(columns(model), batch.names(), predicted_cells(prediction, model.classes), errors)
        n_rejected += int((prediction.class_index < 0).sum())
        n_read += len(prediction)
    if n_read < len(images):
        warn(f"{len(images) - n_read:,} of {len(images):,} images could not be read; see the error column")
    model.conformal.warn_of_excess(n_rejected, n_read)


def as_rows(names: tuple[str, ...], sources: list[str], cells: Iterable[Any], errors: dict[int, str]) -> Iterator[Row]:
    """With the columns `names`. `cells` are of the images that have no error."""
    cells = iter(cells)
    for position, source in enumerate(sources):
        answer = {"error": errors[position]} if position in errors else next(cells)
        yield dict.fromkeys(names) | {"source": source} | answer


def predicted_cells(prediction: Prediction, classes: list[str]) -> Iterator[Row]:
    derived = {"p_unknown": prediction.probs[:, -1], "best_known": np.array(classes)[prediction.known_probs.argmax(1)]}
    optional = {"label_set": prediction.label_set, "parent": prediction.parent_choices}
    names = (*_PREDICTED, *(name for name, source in optional.items() if source is not None))
    values = [(derived[name] if name in derived else getattr(prediction, name)).tolist() for name in names]
    return (dict(zip(names, cells, strict=True)) for cells in zip(*values, strict=True))


class _ArrayFile(NamedTuple):
    path: str
    key: str


def _with_sources(images: Samples, change: Callable[[Any], Any]) -> Samples:
    return replace(images, sources=np.fromiter(map(change, images.sources), object, len(images)))


def _portable(source: Any) -> Any:
    """Where the image lies, since workers read their own files. A member of an archive is sent whole."""
    if isinstance(source, Array):
        return _ArrayFile(os.path.abspath(source.origin), source.key)
    if not isinstance(source, Content):
        return os.path.abspath(source)
    try:
        return Content.of(source.name, source.read())
    except PyrosetError as error:
        return Content.unreadable(source.name, str(error))


def _on_worker(
    work: Callable[[Model, Samples], T], path: str, device: str, options: dict[str, Any], images: Samples
) -> T:
    def opened(source: Any) -> Source:
        return _array(*source, os.stat(source.path).st_mtime_ns) if isinstance(source, _ArrayFile) else source

    model = _model(path, os.stat(path).st_mtime_ns, worker_device(device, worker_number()))
    return work(model.at(**options), _with_sources(images, opened))


# The time of the last change is part of each key: a long-lived worker must notice a new file of the same name.
@lru_cache(maxsize=1)
def _model(path: str, changed: int, device: torch.device) -> Model:
    return load(path, device=device)


@lru_cache(maxsize=2)
def _array(path: str, key: str, changed: int) -> Array:
    arrays = load_arrays(Path(path))
    return Array(arrays[key] if key else next(x for x in arrays.values() if x.ndim > 1 and x.shape[1:] != (1,)), path)
