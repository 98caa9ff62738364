"""Reading a run: the folder that `pyroset fit` writes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyroset.base import layouts
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import read_json, read_versioned
from pyroset.base.ownership import updating
from pyroset.base.sharing import without_paths
from pyroset.data.arrays import arrays_under, load_arrays
from pyroset.data.location import Location
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale
from pyroset.labelling.audit import Audit
from pyroset.legacy.runs import upgrade_arrays, upgrade_metrics, upgrade_record
from pyroset.model.model import Model
from pyroset.model.storage import FORMAT
from pyroset.runs.results import Results
from pyroset.runs.training_images import TrainingImages
from pyroset.training.checks import HEAD_TITLES
from pyroset.training.settings import Settings

RECORD_FILE, SAMPLES_FILE, TRAINING_FILE, LABELS_FILE = "run.json", "splits.npz", "training.npz", "labels.csv"
_REQUIRED = ("command", "name", "about", "location", "classes", "unknown_sets", "seen_kinds", "settings")
Arrays = dict[str, np.ndarray]


def is_run(folder: Path) -> bool:
    return (folder / RECORD_FILE).is_file()


@dataclass(eq=False)
class Run:
    """Whatever its format on disk, all that it gives is in the present one."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not is_run(folder):
            cause = "a model file alone is not enough here" if folder.is_file() else f"it has no {RECORD_FILE}"
            raise PyrosetError(f"{folder} is not a run's folder: {cause}")
        record = read_versioned(folder / RECORD_FILE, "run", FORMAT)
        if missing := [key for key in _REQUIRED if key not in record]:
            raise PyrosetError(f"{folder / RECORD_FILE} is damaged: it lacks {missing[0]!r}")
        return cls(folder, upgrade_record(record))

    @property
    def settings(self) -> Settings:
        """With the reject rate of any calibration in the field."""
        with self._reading(RECORD_FILE):
            settings = Settings.from_json(self.record["settings"])
        return replace(settings, reject_rate=self.metrics["reject_rate"]) if "field" in self.record else settings

    @cached_property
    def lineage(self) -> list[str]:
        """Its own digest, then those of the runs that it was refitted or calibrated from. No renaming changes it."""
        return [hashlib.sha256((self.folder / RECORD_FILE).read_bytes()).hexdigest(), *self.record.get("ancestors", [])]

    def bequest(self) -> dict[str, list[str]]:
        """For the record of a run that is made from it."""
        evaluated = list(self.evaluated()) or self.record.get("evaluated_before", [])
        return {"ancestors": self.lineage, "evaluated_before": evaluated}

    def relatives(self) -> list["Run"]:
        """Its ancestors and descendants among the folders beside it, the farthest descendant first."""
        found = []
        for folder in self.folder.resolve().parent.glob("[!.]*"):
            with suppress(PyrosetError, OSError):
                if (run := Run.open(folder)).lineage[0] in self.lineage[1:] or self.lineage[0] in run.lineage[1:]:
                    found.append(run)
        return sorted(found, key=lambda x: (len(x.lineage), (x.folder / RECORD_FILE).stat().st_mtime), reverse=True)

    def location(self, data_dir: str | None = None) -> Location:
        with self._reading(RECORD_FILE):
            location = Location(**self.record["location"])
        return replace(location, data_dir=data_dir or location.data_dir)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return upgrade_metrics(read_json(self.folder / "metrics.json"))

    def evaluated(self) -> dict[str, Results]:
        """The unknown sets that were tested after the fit. They have no `point`."""
        if not (path := self.folder / layouts.EVALUATED.marker).is_file():
            return {}
        with self._reading(path.name):
            arrays = load_arrays(path)
            return {x: Results.from_arrays(arrays_under(n, arrays)) for n, x in enumerate(arrays["names"].tolist())}

    def add_evaluated(self, sets: dict[str, Results]) -> None:
        sets = self.evaluated() | sets
        arrays: dict[str, Any] = {f"{n}/{k}": y for n, x in enumerate(sets.values()) for k, y in x.to_arrays().items()}
        with updating(self.folder, layouts.EVALUATED) as scratch:
            np.savez(scratch / layouts.EVALUATED.marker, names=list(sets), **arrays)

    @cached_property
    def samples(self) -> Samples:
        """As `Samples.from_arrays` gives them: only those picked for labelling, or from the field, can be read."""
        with self._reading(RECORD_FILE):
            scale = InputScale.from_json(self.record["input_scale"])
        with self._reading(SAMPLES_FILE):
            return Samples.from_arrays(self.arrays(SAMPLES_FILE), scale)

    def results(self) -> tuple[Results, dict[str, Results]]:
        """The known test images, and each unknown set."""
        with self._reading("results.npz"):
            arrays, names = self.arrays("results.npz"), self.record["unknown_sets"]
            known, *unknown = (Results.from_arrays(arrays_under(number, arrays)) for number in range(1 + len(names)))
            return known, dict(zip(names, unknown, strict=True))

    def training_images(self) -> TrainingImages | None:
        """None if the run has no such file, as when it was deleted to keep them private."""
        with self._reading(TRAINING_FILE):
            return TrainingImages(**saved) if (saved := arrays_under("train", self.arrays(TRAINING_FILE))) else None

    def audit(self) -> Audit | None:
        """None where `training_images` is."""
        with self._reading(TRAINING_FILE):
            return Audit(**saved) if (saved := arrays_under("audit", self.arrays(TRAINING_FILE))) else None

    def chains(self) -> dict[str, Arrays]:
        """`FitInfo.traces` and `.diverging`, for each head that a sampler fitted."""
        arrays = self.arrays("chains.npz")
        return {head: saved for head in HEAD_TITLES if (saved := arrays_under(head, arrays))}

    def arrays(self, name: str) -> Arrays:
        if name == TRAINING_FILE and not (self.folder / name).is_file():
            return {}
        return upgrade_arrays(self.folder, self.record, name, load_arrays(self.folder / name))

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError) as error:
            raise PyrosetError(f"{self.folder / name} is damaged, or is not this run's: {first_line(error)}") from None


def training_images_of(model: Model) -> TrainingImages | None:
    """From the run that the model was loaded from, if that still holds its fit."""
    if model.folder and is_run(model.folder):
        run, keys = Run.open(model.folder), ("settings", "data", "versions")
        if all(without_paths(run.record[key]) == without_paths(model.provenance[key]) for key in keys):
            return run.training_images()
    return None
