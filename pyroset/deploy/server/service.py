"""The server's answers, apart from HTTP."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pyroset.analysis.explanation import Explained, sentence
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import logger
from pyroset.base.threads import n_threads
from pyroset.data.boxes.crops import with_boxes
from pyroset.data.pixels import TooManyPixels
from pyroset.data.rows import Array, Content, Source, decode_row
from pyroset.data.samples import Samples
from pyroset.deploy.batch import Row, as_rows, columns, predicted_cells
from pyroset.deploy.server.batcher import Batcher
from pyroset.deploy.server.limits import Limits
from pyroset.deploy.server.monitoring import DriftMonitor, Metrics
from pyroset.deploy.server.uploads import Intake
from pyroset.model.model import Model
from pyroset.runs.training_images import TrainingImages

_EXPLAINED = ("sentence", "scores", "heat_map", "nearest")


class Received(NamedTuple):
    """A request's images, or its objects."""

    sources: list[str]
    boxes: np.ndarray | None
    pixels: list[np.ndarray]
    """Of those that have no error, in the model's frame."""
    errors: dict[int, str]

    def rows(self, model: Model, answers: list[Any], more: tuple[str, ...] = ()) -> list[Row]:
        names = *columns(model, has_boxes=self.boxes is not None), *more
        return list(as_rows(names, self.sources, answers, self.errors, self.boxes))


class Service:
    def __init__(self, model: Model, training: TrainingImages | None, limits: Limits) -> None:
        if (frame := model.encoder.frame) is None:
            raise PyrosetError("the server takes images, and this model takes features; use pyroset export")
        self.model, self.limits, self._frame, self._training = model, limits, frame, training
        self.at = lru_cache(maxsize=64)(model.at)
        """The same options give the same model, which is how requests are batched."""
        self.intake, self.drift = Intake(limits), DriftMonitor(model.conformal)
        self.metrics = Metrics(self.drift, lambda: self.intake.n_images)
        self._batcher = Batcher(self.metrics.batch_size.observe)
        self._decoders = ThreadPoolExecutor(n_threads(), "pyroset-decoder")

    async def predict(self, received: Received, model: Model) -> list[Row]:
        pixels = received.pixels
        answers: list[Any] = await asyncio.wrap_future(self._batcher.predict(pixels, model)) if pixels else []
        self._watch([x["p_value"] for x in answers])
        rows = received.rows(model, answers)
        for row in rows:
            self.metrics.images.labels(row["verdict"] or "error").inc()
        return rows

    async def explain(self, received: Received, model: Model) -> list[Row]:
        """Drift does not count these, since people ask about the odd ones."""
        job = self._batcher.in_turn(lambda: self._explain(received.pixels, model) if received.pixels else [])
        return received.rows(model, await asyncio.wrap_future(job), _EXPLAINED)

    async def decode(self, files: list[tuple[str, bytes]], boxes: list[np.ndarray] | None) -> Received:
        jobs = (
            self._decoders.submit(self._decode_file, Content.of(*file), None if boxes is None else boxes[number])
            for number, file in enumerate(files)
        )
        found = [row for rows in await asyncio.gather(*map(asyncio.wrap_future, jobs)) for row in rows]
        if found and all(isinstance(x, TooManyPixels) for *_, x in found):
            raise TooManyPixels(str(found[0][2]))
        return Received(
            sources=[name for name, *_ in found],
            boxes=None if boxes is None else np.array([box for _, box, _ in found]),
            pixels=[x for *_, x in found if isinstance(x, np.ndarray)],
            errors={position: str(x) for position, (*_, x) in enumerate(found) if isinstance(x, PyrosetError)},
        )

    def _decode_file(self, file: Content, boxes: np.ndarray | None) -> list[tuple[str, Any, np.ndarray | PyrosetError]]:
        """The name, the box and the pixels of each of its rows."""
        rows = Samples.of([file]) if boxes is None else with_boxes(Samples.of([file] * len(boxes)), boxes)
        return [(file.name, box, self._decode_one(x)) for x, box in zip(rows.sources, rows.boxes, strict=True)]

    def _decode_one(self, source: Source) -> np.ndarray | PyrosetError:
        try:
            return self._frame.fit(decode_row(source, 0, self.model.input_scale, self._frame, lambda _: None).picture)
        except PyrosetError as error:
            return type(error)(str(error))  # its traceback would keep the file alive

    def _watch(self, p_values: list[float]) -> None:
        drift, was_alarmed = self.drift, self.drift.alarm
        drift.add(p_values)
        if drift.alarm and not was_alarmed:
            logger.warning(
                f"Drift: {drift.n_rejected} of the last {len(drift):,} images were rejected, where known images would "
                f"give about {drift.rate:.1%}"
            )

    def _explain(self, pixels: list[np.ndarray], model: Model) -> list[dict[str, Any]]:
        found = Explained.of(
            model, Samples.of(Array(np.stack(pixels), "request", framed_from=["request"] * len(pixels))), self._training
        )
        names, training = model.neck.score_names, self._training
        return [
            cells
            | {
                "sentence": sentence(found, index),
                "scores": {
                    name: {"value": value, "part": part, "spread": spread}
                    for name, value, part, spread in zip(
                        names,
                        *(x[index].tolist() for x in (found.prediction.novelty_scores, *found.parts)),
                        strict=True,
                    )
                },
                "heat_map": None if found.heat_maps is None else found.heat_maps[index].astype(float).round(4).tolist(),
                "nearest": [
                    {"source": _with_one_folder(training.names[x]), "label": str(training.labels[x])}
                    for x in found.nearest[index]
                ]
                if training
                else [],
            }
            for index, cells in enumerate(predicted_cells(found.prediction, self.model.classes))
        ]


def _with_one_folder(path: str) -> str:
    """A client is not told where this machine, or the one that fitted, keeps its files."""
    return "/".join(re.findall(r"[^/\\]+", path)[-2:])
