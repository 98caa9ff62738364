"""One thread runs the model. The requests that arrive while it works are its next batch."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from pyroset.data.samples import Samples
from pyroset.data.stores import Framed
from pyroset.deploy.batch import Row, predicted_cells
from pyroset.model.fitted import FittedModel

T = TypeVar("T")
_FULL_BATCH = 64


class Rule(NamedTuple):
    reject_rate: float | None
    coverage: float | None = None


class _Job(NamedTuple):
    pixels: list[np.ndarray]
    rule: Rule
    answer: Future[list[Row]]


def as_framed(model: FittedModel, pixels: list[np.ndarray]) -> Samples:
    return Samples.of(Framed(np.stack(pixels), "request").with_scale(model.input_scale))


class Batcher:
    """No request waits for company. A batch holds the requests at the queue's head that ask for the same `Rule`."""

    def __init__(self, model: FittedModel, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self._model, self._on_batch = model, on_batch
        self._waiting, self._thread = deque[_Job](), ThreadPoolExecutor(1, "pyroset-model")

    def predict(self, pixels: list[np.ndarray], rule: Rule) -> Future[list[Row]]:
        """The predicted cells of each of some images, which are in the model's frame."""
        self._waiting.append(job := _Job(pixels, rule, Future()))
        self._thread.submit(self._run_batch)  # once for each job, so none is left over
        return job.answer

    def in_turn(self, work: Callable[[], T]) -> Future[T]:
        """Other work on the model, between two batches."""
        return self._thread.submit(work)

    def _run_batch(self) -> None:
        if not (jobs := self._take()):
            return
        try:
            images = as_framed(self._model, [x for job in jobs for x in job.pixels])
            cells = predicted_cells(self._model.predict(images, *jobs[0].rule), self._model.classes)
            answers = [list(islice(cells, len(job.pixels))) for job in jobs]
        except Exception as error:  # every caller must hear of it, or would wait for ever
            for job in jobs:
                job.answer.set_exception(error)
            return
        self._on_batch(len(images))
        for job, answer in zip(jobs, answers, strict=True):
            job.answer.set_result(answer)

    def _take(self) -> list[_Job]:
        jobs, n_images = list[_Job](), 0
        while self._waiting and n_images < _FULL_BATCH and (not jobs or self._waiting[0].rule == jobs[0].rule):
            if (job := self._waiting.popleft()).answer.set_running_or_notify_cancel():
                jobs.append(job)
                n_images += len(job.pixels)
        return jobs
