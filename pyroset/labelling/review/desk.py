"""The state behind the page: the run under review, its queues, its labels and any refit. Every tab shares it."""

import os
import threading
import unicodedata
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import logger
from pyroset.data.names import DROP, UNKNOWN
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.labelling.review.label_file import LabelFile, Row, Snapshot
from pyroset.labelling.review.memory import Memory
from pyroset.labelling.review.queues import Card, Queues
from pyroset.labelling.review.refit import Refit
from pyroset.labelling.spreadsheets import as_meant
from pyroset.labelling.table import ImageFinder, fingerprint
from pyroset.model.storage import load
from pyroset.runs.run import Run
from pyroset.runs.training_images import TrainingImages

_MAX_NAME = 200


class UnderReview(NamedTuple):
    queues: Queues
    labels: LabelFile
    training: TrainingImages | None
    opening: str
    """It differs whenever the server starts or changes runs, which tells a tab to fetch the queues again."""
    memory: Memory
    finder: ImageFinder


class Desk:
    """A label is a class, `UNKNOWN`, `DROP`, "" for an image that was skipped, or None for no label."""

    def __init__(
        self, folder: Path, pool: Samples, device: str, data_dir: str | None, pool_path: str | None = None
    ) -> None:
        """A refit learns from the pool, which it finds at `pool_path`."""
        self._pool_options = ["--unlabeled", os.path.abspath(pool_path)] if pool_path else []
        self._pool, self._device, self._data_dir = pool, device, data_dir
        self._lock = threading.Lock()  # no label may go to a run that has just been left
        self._refit: Refit | None = None
        self._earlier_cards: dict[str, Card] = {}
        self.current = self._open(folder)

    def _open(self, folder: Path) -> UnderReview:
        run, labels = Run.open(folder), LabelFile(folder)
        model = load(folder, device=self._device)
        if model.encoder.frame is None:
            raise PyrosetError(f"{folder} was fitted on features, so has no images to show; use suggest and audit")
        labels.read()  # a damaged file is refused now, and not at the first label
        relatives = run.relatives()
        memory = Memory(folder, [x.folder for x in relatives if len(x.lineage) < len(run.lineage)])
        finder = ImageFinder(folder, model.input_scale, NO_SAMPLES)
        opened = UnderReview(Queues(run, model), labels, run.training_images(), uuid.uuid4().hex, memory, finder)
        opened.queues.start(self._pool, self._data_dir)
        self.later_run = _latest(run, relatives)
        return opened

    def close(self) -> None:
        self.stop_refit()
        self.current.queues.close()

    def card(self, key: str) -> Card | None:
        """A tab that has not yet heard of a refit still labels the earlier run's images."""
        return self.current.queues.cards.get(key) or self._earlier_cards.get(key)

    def shown_card(self, key: str) -> Card | None:
        """A labelled image that is not scored yet, or is of another pool, is found by its row."""
        if not (card := self.card(key)) and (row := self.current.labels.read().rows.get(key)):
            with suppress(PyrosetError):
                image = self.current.finder.find(row["source"], row.get("fingerprint", "").lower())
                return Card(image, 0, row["source"]) if len(image) else None
        return card

    def caption(self, key: str) -> dict[str, Any]:
        """A row of the file has one even if its image is gone, so that it can be cleared."""
        if not (card := self.card(key)):
            if not (row := self.current.labels.read().rows.get(key)):
                raise PyrosetError("that image is not under review")
            card = Card(NO_SAMPLES, 0, row["source"])
        return {name: getattr(card, name) for name in ("source", "guess", "probability", "given", "reason")}

    def status(self) -> dict[str, Any]:
        refit, (queues, labels, _, opening, memory, _) = self._refit and self._refit.status(), self.current
        with self._lock:
            saved, classes = labels.read(), queues.model.classes
            given = list(_as_read(saved, classes).values())
            new_classes = [x for x in dict.fromkeys(given) if x not in {*classes, UNKNOWN, DROP, ""}]
            digits = memory.digits([*classes, *new_classes])
        return {
            "run": str(queues.run.folder),
            "opening": opening,
            "later_run": self.later_run and str(self.later_run),
            "classes": classes,
            "new_classes": new_classes,
            "digits": digits,
            "labels": {"file": str(labels.path), "version": saved.version, "count": sum(map(bool, given))},
            "scoring": asdict(queues.scoring) | {"ranked": queues.ranking.n_scored},
            "auditing": asdict(queues.auditing),
            "refit": refit,
            "before_and_after": queues.run.record.get("before_and_after"),
            "warnings": queues.run.record["warnings"],
        }

    def select(self, changes: Mapping[str, bool]) -> None:
        with self._lock:
            self.current.memory.select({key: x for key, x in changes.items() if self.card(key)})

    def labels(self) -> dict[str, Any]:
        """The latest last."""
        queues, labels, *_ = self.current
        return {"version": (saved := labels.read()).version, "labels": _as_read(saved, queues.model.classes)}

    def label(self, changes: Mapping[str, str | None]) -> dict[str, Any]:
        """The labels `before`, which undo this, and `after`, with the file's version at each."""

        def described(saved: Snapshot) -> dict[str, Any]:
            given = _as_read(saved, queues.model.classes)
            return {"version": saved.version, "labels": {key: given.get(key) for key in changes}}

        with self._lock:
            queues, labels, *_ = self.current
            given = _as_read(labels.read(), queues.model.classes)
            if self._is_refitting and any(given.get(key) and not label for key, label in changes.items()):
                raise PyrosetError("the refit may have read that label; give another, or stop the refit to clear it")
            names = {*queues.model.classes, *given.values()} - {""}
            meant = {label: label and _checked(label, names) for label in set(changes.values())}
            before, after = labels.update({key: self._row(key, meant[label]) for key, label in changes.items()})
        return {"before": described(before), "after": described(after)}

    def _row(self, key: str, label: str | None) -> Row | None:
        if card := self.card(key):
            place = {"source": card.source, "fingerprint": key}
        else:
            place = {"source": self.caption(key)["source"]}
        return None if label is None else place | {"label": label}

    @property
    def _is_refitting(self) -> bool:
        return self._refit is not None and self._refit.is_running

    def start_refit(self, *, may_branch: bool = False) -> None:
        """It does not start if there is a `later_run`, whose labels the new run would lack, unless it `may_branch`."""
        with self._lock:
            queues, labels, *_ = self.current
            if self._is_refitting:
                raise PyrosetError("a refit is running already")
            rows = labels.read().rows
            if not any(row["label"] for row in rows.values()):
                raise PyrosetError("label some images first")
            self.later_run = _latest(queues.run, queues.run.relatives())
            if self.later_run and not may_branch:
                return
            # A file that was renamed since it was labelled is known by its content.
            labels.update({key: {"source": card.source} for key in rows if (card := self.card(key))})
            options = ["--device", self._device, *(["--data-dir", self._data_dir] if self._data_dir else [])]
            queues.pause()
            self._refit = Refit(queues.run.folder, labels.path, options + self._pool_options, self._after_refit)

    def stop_refit(self) -> None:
        if self._refit:
            self._refit.stop()

    def _after_refit(self, folder: Path | None) -> None:
        """The new run's file gets the rows that the refit did not take in: skips, confirmations and later labels."""
        self.current.queues.resume()
        if folder is not None:
            learnt = _learnt_by(folder)
            self._go_on_with(folder, lambda key, label: learnt.get(key) != label)

    def go_on_with_later_run(self) -> None:
        """A row goes along unless it is a label that a run between has had, and may have corrected since."""
        if self._is_refitting or not (folder := self.later_run):
            raise PyrosetError("a refit is running" if self._is_refitting else "this is the latest run")
        later, had = Run.open(folder), set[tuple[str, str]]()
        for run in self.current.queues.run.relatives():
            if run.lineage[0] in later.lineage[: -len(self.current.queues.run.lineage)]:
                had |= {*_learnt_by(run.folder).items()}
                had |= {*_as_read(LabelFile(run.folder).read(), run.record["classes"]).items()}
        self._refit, labelled = None, {key for key, _ in had}
        self._go_on_with(folder, lambda key, label: (key, label) not in had if label else key not in labelled)

    def _go_on_with(self, folder: Path, is_carried: Callable[[str, str], bool]) -> None:
        with self._lock:
            earlier = self.current
            given = _as_read(saved := earlier.labels.read(), earlier.queues.model.classes)
            LabelFile(folder).update({key: row for key, row in saved.rows.items() if is_carried(key, given[key])})
            self._earlier_cards, self.current = earlier.queues.cards, self._open(folder)
        earlier.queues.close()
        logger.warning("Now reviewing %s", folder)


def _latest(run: Run, relatives: list[Run]) -> Path | None:
    """The descendant with most steps from this run."""
    return next((x.folder for x in relatives if len(x.lineage) > len(run.lineage)), None)


def _learnt_by(folder: Path) -> dict[str, str]:
    picked = (samples := Run.open(folder).samples)[samples.is_picked]
    return dict(zip(map(fingerprint, picked.digests), picked.labels.tolist(), strict=True))


def _as_read(saved: Snapshot, classes: list[str]) -> dict[str, str]:
    """Each row's label as `fit --from` will read it, since a spreadsheet may have saved the file."""
    meant = _meanings(tuple(dict.fromkeys(row["label"] for row in saved.rows.values())), tuple(classes))
    return {key: meant[row["label"]] for key, row in saved.rows.items()}


@lru_cache(maxsize=4)
def _meanings(labels: tuple[str, ...], classes: tuple[str, ...]) -> dict[str, str]:
    names, meant = set(classes), {}
    for label in labels:
        meant[label] = as_meant(label, names)
        names.add(meant[label])
    return meant


def _checked(label: str, classes: set[str]) -> str:
    """As `fit --from` will read it."""
    name = as_meant(label, classes)
    if name not in classes:
        if not name:
            raise PyrosetError(f"a table reads {label!r} as no label; choose another name")
        if len(name) > _MAX_NAME or any(unicodedata.category(x) in ("Cc", "Cs", "Zl", "Zp") for x in name):
            raise PyrosetError(f"a class's name must be one line of text, of {_MAX_NAME} characters at most")
    return name
