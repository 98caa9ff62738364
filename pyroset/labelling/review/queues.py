"""What there is to review for one run. Threads find it, and the page shows what is ready."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.samples import Samples
from pyroset.labelling.pool import BATCH_SIZE, ScoredPool, unused_by
from pyroset.labelling.table import fingerprint
from pyroset.model.model import Model
from pyroset.runs.finding import find_audit, find_samples
from pyroset.runs.run import Run

_N_SUGGESTED, _SECONDS_BETWEEN_RANKINGS = 300, 20


class Card(NamedTuple):
    """One image, which is at `position` among `images`."""

    images: Samples
    position: int
    source: str
    guess: str | None = None
    """The model's label, or for a suspect, the audit's. None for a labelled image that is in no queue."""
    probability: float | None = None
    """Of the guess, or for a suspect, that its label is wrong."""
    given: str | None = None
    """A training image's label in the run."""
    reason: str | None = None
    """Why it is a suspect."""

    @property
    def image(self) -> Samples:
        return self.images[self.position : self.position + 1]


class Ranking(NamedTuple):
    """Of the first `n_scored` images of the pool, by their fingerprints."""

    n_scored: int
    suggestions: list[str]
    groups: list[list[str]]
    ungrouped: list[str]


@dataclass
class Task:
    total: int = 0
    done: int = 0
    is_running: bool = True
    error: str | None = None


@dataclass(eq=False)
class Queues:
    run: Run
    model: Model
    cards: dict[str, Card] = field(default_factory=dict)
    """By fingerprint."""
    learnt: dict[str, str] = field(default_factory=dict)
    """The labels of earlier rounds, by fingerprint."""
    ranking: Ranking = field(default_factory=lambda: Ranking(0, [], [], []))
    suspects: list[str] = field(default_factory=list)
    scoring: Task = field(default_factory=Task)
    auditing: Task = field(default_factory=Task)
    _may_score: threading.Event = field(default_factory=threading.Event)
    _is_closed: bool = False
    _threads: list[threading.Thread] = field(default_factory=list)

    def start(self, pool: Samples, data_dir: str | None) -> None:
        self.scoring.total, picked = len(pool), self.run.samples[self.run.samples.is_picked]
        labels = picked.labels.tolist()
        facts = ((source, None, None, label) for source, label in zip(picked.names(), labels, strict=True))
        self.learnt = dict(zip(self._add_cards(picked, facts), labels, strict=True))
        self.resume()
        jobs = (self.scoring, lambda: self._score(pool)), (self.auditing, lambda: self._find_suspects(data_dir))
        self._threads = [threading.Thread(target=_carry_out, args=job) for job in jobs]
        for thread in self._threads:
            thread.start()

    def pause(self) -> None:
        self._may_score.clear()

    def resume(self) -> None:
        self._may_score.set()

    def close(self) -> None:
        self._is_closed = True
        self.resume()
        for thread in self._threads:
            thread.join()

    def _score(self, pool: Samples) -> None:
        model, encoder = self.model, self.model.encoder
        scored, keys = ScoredPool(model), list[str]()
        ranked_at, size = -float("inf"), 2 * encoder.images_per_read if encoder.is_expensive else BATCH_SIZE
        for batch in pool.with_scale(model.input_scale).batches(size):
            self._may_score.wait()
            if self._is_closed:
                return
            new = unused_by(model, batch)
            if len(new := new[np.array([fingerprint(digest) not in self.cards for digest in new.digests], bool)]):
                prediction, sources = scored.add(new), map(os.path.abspath, new.names())
                keys += self._add_cards(new, zip(sources, prediction.label, prediction.confidence, strict=True))
            self.scoring.done += len(batch)
            if self.scoring.done == len(pool) or time.monotonic() > ranked_at + _SECONDS_BETWEEN_RANKINGS:
                self.ranking, ranked_at = _rank(scored, keys), time.monotonic()

    def _find_suspects(self, data_dir: str | None) -> None:
        samples = find_samples(self.run, data_dir)
        audit = find_audit(self.run, str(self.model.encoder.device), samples=samples)
        suspects = samples.fitted_on.find(audit.digests[: audit.n_suspects])
        facts = zip(suspects.names(), audit.suggested, audit.scores, audit.labels, audit.reasons, strict=False)
        self.suspects = self._add_cards(suspects, facts)

    def _add_cards(self, images: Samples, facts: Iterable[tuple]) -> list[str]:
        keys = list(map(fingerprint, images.digests))
        self.cards |= {key: Card(images, i, *x) for i, (key, x) in enumerate(zip(keys, facts, strict=True))}
        return keys


def _rank(scored: ScoredPool, keys: list[str]) -> Ranking:
    groups = [[keys[index] for index in group] for group in scored.groups()]
    grouped = {key for group in groups for key in group}
    ungrouped = [keys[index] for index in scored.rejected if keys[index] not in grouped]
    return Ranking(len(keys), [keys[index] for index in scored.suggestions(_N_SUGGESTED)], groups, ungrouped)


def _carry_out(task: Task, work: Callable[[], None]) -> None:
    """The page must hear of any failure, or it would wait for ever."""
    try:
        work()
    except Exception as error:
        task.error = first_line(error)
        if not isinstance(error, PyrosetError):
            logging.getLogger(__name__).exception("Unexpected error")
    task.is_running = False
