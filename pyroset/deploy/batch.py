"""Batch prediction: a row of a table for each image, computed in this process or on workers."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch

from pyroset.base.cluster import ordered_map, worker_number
from pyroset.base.devices import worker_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress, warn
from pyroset.data.arrays import load_arrays
from pyroset.data.boxes.crops import SIDES
from pyroset.data.rows import Array, Content, Crop, Scene, Source
from pyroset.data.samples import Samples
from pyroset.model.detecting import Detector, FindBoxes
from pyroset.model.model import Model
from pyroset.model.storage import load, model_file
from pyroset.predictive.prediction import Prediction

if TYPE_CHECKING:
    import pandas

_SCORES = ("unknown_score", "p_value", "entropy", "mutual_information", "mc_error")
_PREDICTED = ("label", "confidence", "p_unknown", "best_known", *_SCORES, "verdict")
COLUMNS = ("source", *_PREDICTED, "error")
_BATCH_SIZE, _SCENES_PER_BATCH = 1024, 4

T = TypeVar("T")
Row = dict[str, str | float | list[str] | None]


class _Answer(NamedTuple):
    prediction: Prediction
    errors: dict[int, str]
    """As in an `Inspection`."""
    positions: np.ndarray
    """[n] Each row's image in the batch, which a detector may give any number."""
    boxes: np.ndarray
    """[n, 4]"""


def columns(model: Model, *, has_boxes: bool = False) -> tuple[str, ...]:
    optional = {"label_set": model.conformal.least_support, "parent": model.parents}
    return *COLUMNS, *(name for name, source in optional.items() if source is not None), *SIDES * has_boxes


def describe(model: Model) -> dict[str, object]:
    """What a caller outside pyroset needs to know, to prepare the input and to read the rows."""
    frame, scale = model.encoder.frame, model.input_scale
    described: dict[str, object] = {"classes": model.classes, "reject_rate": model.reject_rate}
    if frame is None:
        return described | {"columns": scale.columns}
    return described | {"resizing": vars(frame) | {"min_side": scale.min_side_for(frame), "levels": scale.levels}}


def predict_rows(
    path: Path, images: Samples, device: str, client: Any = None, detector: str | None = None, **options: Any
) -> Iterator[Row]:
    """A row for each image, or each object, in order. An image that cannot be read has `source` and `error` alone.

    `options` are those of `Model.at`, and are refused now, before any row is written.
    """
    size = _BATCH_SIZE if detector is None else _SCENES_PER_BATCH
    model, answers = map_batches(partial(_answer, detector), path, images, device, client, size, **options)
    if detector is not None:
        _tell_what_the_rate_covers(model, Detector.of(detector, model.encoder.device))
    return _rows(list(images.batches(size)), model, answers, detector is not None or images.has_boxes)


def detect(model: Model, images: Samples, detector: str | FindBoxes) -> "pandas.DataFrame":
    _tell_what_the_rate_covers(model, finder := Detector.of(detector, model.encoder.device))
    prediction, _, positions, boxes = _detected(model, images, finder, skip_unreadable=False)
    model.conformal.warn_of_excess(int((prediction.class_index < 0).sum()), len(prediction))
    place = {"source": np.array(images.names(), object)[positions], **dict(zip(SIDES, boxes.T, strict=True))}
    frame = prediction.to_frame()
    return frame.assign(**place)[[*place, *frame.columns]]


def _tell_what_the_rate_covers(model: Model, detector: Detector) -> None:
    if model.reject_rate is not None and model.calibration.get("detector") != detector.name:
        note(
            f"the reject rate holds for boxes like those that set the threshold, and {detector.name} draws its own; "
            "calibrate with this detector for a rate of the known objects that it finds"
        )


def map_batches(
    work: Callable[[Model, Samples], T],
    path: Path,
    images: Samples,
    device: str,
    client: Any,
    size: int = _BATCH_SIZE,
    **options: Any,
) -> tuple[Model, Iterable[T]]:
    """The model at `path`, and its `work` on each batch of the `images`, in order."""
    if client is None:
        model = load(path, device=device).at(**options)
        return model, map(partial(work, model), images.batches(size))
    model = load(path, device="cpu").at(options.get("rate"), options.get("coverage"))  # workers judge the precision
    task = partial(_on_worker, work, os.path.abspath(model_file(path)), device, options)
    return model, ordered_map(client, task, (_with_sources(x, _portable) for x in images.batches(size)))


def _answer(detector: str | None, model: Model, images: Samples) -> _Answer:
    if detector is not None:
        return _detected(model, model.samples(images), Detector.of(detector, model.encoder.device))
    return _Answer(*model.inspect(images, skip_unreadable=True)[:2], np.arange(len(images)), images.boxes)


def _detected(model: Model, images: Samples, detector: Detector, *, skip_unreadable: bool = True) -> _Answer:
    predictions, boxes = [model.inspect(images[:0]).prediction], [images[:0].boxes]
    errors, positions = dict[int, str](), list[int]()
    for position, objects in enumerate(detector.objects(images)):
        found = model.inspect(objects, skip_unreadable=skip_unreadable)
        errors |= {len(positions) + at: cause for at, cause in found.errors.items()}
        positions += [position] * len(objects)
        predictions.append(found.prediction)
        boxes.append(objects.boxes)
    return _Answer(Prediction.join(predictions), errors, np.array(positions, np.int64), np.concatenate(boxes))


def _rows(batches: list[Samples], model: Model, answers: Iterable[_Answer], has_boxes: bool) -> Iterator[Row]:
    n_rejected = n_read = n_unread = 0
    for batch, found in progress(zip(batches, answers, strict=True), "predicting", len(batches)):
        names, cells = batch.uncropped().names(), predicted_cells(found.prediction, model.classes)
        sources = [names[position] for position in found.positions.tolist()]
        yield from as_rows(
            columns(model, has_boxes=has_boxes), sources, cells, found.errors, found.boxes if has_boxes else None
        )
        n_rejected += int((found.prediction.class_index < 0).sum())
        n_read, n_unread = n_read + len(found.prediction), n_unread + len(found.errors)
    if n_unread:
        warn(f"{n_unread:,} of {n_read + n_unread:,} images could not be read; see the error column")
    model.conformal.warn_of_excess(n_rejected, n_read)


def as_rows(
    names: tuple[str, ...],
    sources: list[str],
    cells: Iterable[Any],
    errors: dict[int, str],
    boxes: np.ndarray | None = None,
) -> Iterator[Row]:
    """With the columns `names`. `cells` are of the images that have no error, and `boxes` of all, or NaN."""
    cells = iter(cells)
    for position, source in enumerate(sources):
        answer = {"error": errors[position]} if position in errors else next(cells)
        if boxes is not None and not np.isnan(box := boxes[position]).any():
            answer = answer | dict(zip(SIDES, box.round(2).tolist(), strict=True))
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
    changed = cache(lambda scene: Scene(change(scene.source), scene.index))
    sources = (Crop(changed(x.scene), x.box) if isinstance(x, Crop) else change(x) for x in images.sources)
    return replace(images, sources=np.fromiter(sources, object, len(images)))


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
