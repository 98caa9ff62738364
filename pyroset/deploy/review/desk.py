"""The state behind the page: the run under review, its queues, its labels and any refit. Every tab shares it."""

import threading
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import logger
from pyroset.data.images import Images
from pyroset.data.names import DROP, UNKNOWN, natural_order
from pyroset.data.tables import MISSING
from pyroset.deploy.review.label_file import LabelFile, Row, Snapshot
from pyroset.deploy.review.queues import Card, Queues
from pyroset.deploy.review.refit import Refit
from pyroset.model.storage import read_model
from pyroset.runs.labelling import as_meant, fingerprint
from pyroset.runs.run import Run
from pyroset.runs.training_images import TrainingImages

_MAX_NAME = 200


class UnderReview(NamedTuple):
    queues: Queues
    labels: LabelFile
    training: TrainingImages | None


class Desk:
    """A label is a class, `UNKNOWN`, `DROP`, "" for an image that was skipped, or None for no label."""

    def __init__(self, folder: Path, pool: Images, device: str, data_dir: str | None) -> None:
        self._pool, self._device, self._data_dir = pool, device, data_dir
        self._lock = threading.Lock()  # no label may go to a run that has just been left
        self._refit: Refit | None = None
        self.current = self._open(folder)

    def _open(self, folder: Path) -> UnderReview:
        run, labels = Run.open(folder), LabelFile(folder)
        model = read_model(folder, self._device)
        if model.encoder.frame is None:
            raise PyrosetError(f"{folder} was fitted on features, so has no images to show; use suggest and audit")
        labels.read()  # a damaged file is refused now, and not at the first label
        opened = UnderReview(Queues(run, model), labels, run.training_images())
        opened.queues.start(self._pool, self._data_dir)
        return opened

    def close(self) -> None:
        self.stop_refit()
        self.current.queues.close()

    def card(self, key: str) -> Card:
        if (card := self.current.queues.cards.get(key)) is None:
            raise PyrosetError("that image is not under review")
        return card

    def status(self) -> dict[str, Any]:
        refit, (queues, labels, _) = self._refit and self._refit.status(), self.current
        saved, classes = labels.read(), queues.model.classes
        given = [row["label"] for row in saved.rows.values()]
        return {
            "run": str(queues.run.folder),
            "classes": classes,
            "new_classes": sorted(set(given) - {*classes, UNKNOWN, DROP, *MISSING}, key=natural_order),
            "labels": {"file": str(labels.path), "version": saved.version, "count": sum(map(bool, given))},
            "scoring": asdict(queues.scoring) | {"ranked": queues.ranking.n_scored},
            "auditing": asdict(queues.auditing),
            "refit": refit,
            "before_and_after": queues.run.record.get("before_and_after"),
            "warnings": queues.run.record["warnings"],
        }

    def labels(self) -> dict[str, Any]:
        """Of the images that the page can show, the latest last."""
        queues, labels, _ = self.current
        version, rows = labels.read()
        return {"version": version, "labels": {key: row["label"] for key, row in rows.items() if key in queues.cards}}

    def label(self, changes: Mapping[str, str | None]) -> dict[str, Any]:
        """The labels `before`, which undo this, and `after`, with the file's version at each."""

        def described(saved: Snapshot) -> dict[str, Any]:
            labels = {key: saved.rows[key]["label"] if key in saved.rows else None for key in changes}
            return {"version": saved.version, "labels": labels}

        with self._lock:
            queues, labels, _ = self.current
            names = {*queues.model.classes, *(row["label"] for row in labels.read().rows.values())} - {""}
            meant = {label: label and _checked(label, names) for label in set(changes.values())}
            before, after = labels.update({key: self._row(key, meant[label]) for key, label in changes.items()})
        return {"before": described(before), "after": described(after)}

    def _row(self, key: str, label: str | None) -> Row | None:
        source = self.card(key).source
        return None if label is None else {"source": source, "fingerprint": key, "label": label}

    def start_refit(self) -> None:
        with self._lock:
            queues, labels, _ = self.current
            if self._refit and self._refit.is_running:
                raise PyrosetError("a refit is running already")
            if not any(row["label"] for row in labels.read().rows.values()):
                raise PyrosetError("label some images first")
            options = ["--device", self._device, *(["--data-dir", self._data_dir] if self._data_dir else [])]
            queues.pause()
            self._refit = Refit(queues.run.folder, labels.path, options, self._go_on_with)

    def stop_refit(self) -> None:
        if self._refit:
            self._refit.stop()

    def _go_on_with(self, folder: Path | None) -> None:
        """The new run's file gets the rows that the refit did not take in: skips, confirmations and later labels."""
        earlier = self.current
        earlier.queues.resume()
        if folder is None:
            return
        applied = Run.open(folder).origin().labelled
        taken = set(zip(map(fingerprint, applied.digests), applied.labels.tolist(), strict=True))
        with self._lock:
            rows = earlier.labels.read().rows
            LabelFile(folder).update({key: row for key, row in rows.items() if (key, row["label"]) not in taken})
            self.current = self._open(folder)
        earlier.queues.close()
        logger.warning("Now reviewing %s", folder)


def _checked(label: str, classes: set[str]) -> str:
    """As `fit --from` will read it."""
    name = as_meant(label, classes)
    if name not in classes:
        if name in MISSING:
            raise PyrosetError(f"a table reads {name!r} as no label; choose another name")
        if len(name) > _MAX_NAME or any(unicodedata.category(x) in ("Cc", "Cs", "Zl", "Zp") for x in name):
            raise PyrosetError(f"a class's name must be one line of text, of {_MAX_NAME} characters at most")
    return name
