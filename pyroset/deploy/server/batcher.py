"""One thread runs the model. The requests that arrive while it works are its next batch."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from pyroset.base.torch_state import isolated
from pyroset.deploy.batch import Row, predicted_cells
from pyroset.model.model import Model

T = TypeVar("T")
_FULL_BATCH = 64


class _Job(NamedTuple):
    pixels: list[np.ndarray]
    model: Model
    """At the options that the request asks for."""
    answer: Future[list[Row]]


class Batcher:
    """No request waits for company. A batch holds the requests at the queue's head that ask for the same options."""

    def __init__(self, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self._on_batch = on_batch
        self._waiting, self._thread = deque[_Job](), ThreadPoolExecutor(1, "pyroset-model")

    def predict(self, pixels: list[np.ndarray], model: Model) -> Future[list[Row]]:
        """The predicted cells of each of some images, which are in the model's frame."""
        self._waiting.append(job := _Job(pixels, model, Future()))
        self._thread.submit(self._run_batch)  # once for each job, so none is left over
        return job.answer

    def in_turn(self, work: Callable[[], T]) -> Future[T]:
        """Other work on the model, between two batches."""
        return self._thread.submit(work)

    def _run_batch(self) -> None:
        if not (jobs := self._take()):
            return
        try:
            model, images = jobs[0].model, np.stack([x for job in jobs for x in job.pixels])
            with isolated(model.encoder.device), torch.inference_mode():
                cells = predicted_cells(model.predict_features(model.encode(images, cached=False)[0]), model.classes)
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
        while self._waiting and n_images < _FULL_BATCH and (not jobs or self._waiting[0].model is jobs[0].model):
            if (job := self._waiting.popleft()).answer.set_running_or_notify_cancel():
                jobs.append(job)
                n_images += len(job.pixels)
        return jobs
