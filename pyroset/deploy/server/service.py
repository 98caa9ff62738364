"""The server's answers, apart from HTTP."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pyroset.analysis.explanation import Explained
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import logger
from pyroset.base.threads import n_threads
from pyroset.data.decoding import decode
from pyroset.data.pixels import TooManyPixels
from pyroset.deploy.batch import COLUMNS, Row, as_row, columns, predicted_cells
from pyroset.deploy.server.batcher import Batcher, Rule, as_framed
from pyroset.deploy.server.drift import DriftMonitor
from pyroset.deploy.server.limits import Limits
from pyroset.deploy.server.metrics import Metrics
from pyroset.deploy.server.uploads import Intake
from pyroset.model.fitted import FittedModel
from pyroset.predictive.conformal import default_rate
from pyroset.report.sentences import sentence
from pyroset.runs.training_images import TrainingImages

Files = list[tuple[str, bytes]]
_EXPLAINED = ("sentence", "scores", "heat_map", "nearest")


class Service:
    def __init__(self, model: FittedModel, training: TrainingImages | None, limits: Limits) -> None:
        if (frame := model.encoder.frame) is None:
            raise PyrosetError("the server takes images, and this model takes features; use pyroset export")
        self.model, self.limits, self.intake, self._frame, self._training = (
            model,
            limits,
            Intake(limits),
            frame,
            training,
        )
        n_calibration = len(model.calibration_scores)
        self.drift = DriftMonitor(model.reject_rate or default_rate(n_calibration), n_calibration)
        self.metrics = Metrics(self.drift, lambda: self.intake.n_images)
        self._batcher = Batcher(model, self.metrics.batch_size.observe)
        self._decoders = ThreadPoolExecutor(n_threads(), "pyroset-decoder")

    def rule(self, reject_rate: float | None, coverage: float | None = None) -> Rule:
        """It refuses what the model cannot honour."""
        rate = self.model.resolve_rate(reject_rate)
        if coverage is not None:
            self.model.least_support(coverage, rate)
        return Rule(rate, coverage)

    async def predict(self, files: Files, rule: Rule) -> list[Row]:
        pixels, errors = await self._decode(files)
        answers: list[Any] = await asyncio.wrap_future(self._batcher.predict(pixels, rule)) if pixels else []
        self._watch([x["p_value"] for x in answers])
        rows = _rows(columns(rule.coverage), files, answers, errors)
        for row in rows:
            self.metrics.images.labels(row["verdict"] or "error").inc()
        return rows

    async def explain(self, files: Files, rule: Rule) -> list[Row]:
        """Drift does not count these, since people ask about the odd ones."""
        pixels, errors = await self._decode(files)
        work = self._batcher.in_turn(lambda: self._explain(pixels, rule.reject_rate) if pixels else [])
        return _rows((*COLUMNS, *_EXPLAINED), files, await asyncio.wrap_future(work), errors)

    async def _decode(self, files: Files) -> tuple[list[np.ndarray], dict[int, str]]:
        """The readable images in the model's frame, and by position, why each other one is not."""
        jobs = (asyncio.wrap_future(self._decoders.submit(self._decode_one, content)) for _, content in files)
        found = await asyncio.gather(*jobs)
        if all(isinstance(x, TooManyPixels) for x in found):
            raise TooManyPixels(str(found[0]))
        errors = {position: str(x) for position, x in enumerate(found) if isinstance(x, PyrosetError)}
        return [x for x in found if isinstance(x, np.ndarray)], errors

    def _decode_one(self, content: bytes) -> np.ndarray | PyrosetError:
        scale = self.model.input_scale
        try:
            return self._frame.fit(decode(content, scale.levels, min_side=scale.min_side_for(self._frame)).picture)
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

    def _explain(self, pixels: list[np.ndarray], rate: float | None) -> list[dict[str, Any]]:
        found = Explained.of(self.model, as_framed(self.model, pixels), rate, self._training)
        names, training = self.model.network.neck.score_names, self._training
        return [
            cells
            | {
                "sentence": sentence(found, index, rate),
                "scores": {
                    name: {"value": value, "part": part, "spread": spread}
                    for name, value, part, spread in zip(
                        names, *(x[index].tolist() for x in (found.novelty_scores, *found.parts)), strict=True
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


def _rows(names: tuple[str, ...], files: Files, answers: list[Any], errors: dict[int, str]) -> list[Row]:
    answered = iter(answers)
    return [
        as_row(names, source, errors[position] if position in errors else next(answered))
        for position, (source, _) in enumerate(files)
    ]
