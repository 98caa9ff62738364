"""Reading a run: the folder that `pyroset fit` writes."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import read_json
from pyroset.data.location import Location
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.scale import InputScale
from pyroset.data.splits import PARTS
from pyroset.data.stores import Framed
from pyroset.labelling.audit import Audit
from pyroset.legacy import format_1
from pyroset.model.fitted import FittedModel
from pyroset.model.seen import Seen
from pyroset.model.storage import FORMAT, read_model
from pyroset.runs.results import Results
from pyroset.runs.training_images import TrainingImages
from pyroset.training.changed_data import Memory, Remembered
from pyroset.training.settings import Settings

RECORD_FILE, FIELD_FILE, TRAINING_FILE = "run.json", "field.npz", "training.npz"
LABELS_FILE = "labels.csv"
_REQUIRED = ("command", "name", "about", "location", "classes", "unknown_sets", "seen_kinds", "settings")
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a run's images came from. `labelled` are those of later tables of labels, which the run keeps itself."""

    command: str
    name: str
    about: str
    location: Location
    labelled: Samples = NO_SAMPLES


class SavedPart(NamedTuple):
    """What a run keeps of one of its splits. Each is [N]."""

    digests: np.ndarray
    labels: np.ndarray
    names: np.ndarray
    groups: np.ndarray


def is_run(folder: Path) -> bool:
    return (folder / RECORD_FILE).is_file()


def open_model(path: Path, device: str) -> FittedModel:
    """From a model file or a run's folder. An older model does not know what it has seen, but its run does."""
    model = read_model(path, device)
    return model if len(model.seen.trained) or not is_run(path) else replace(model, seen=Run.open(path).seen())


@dataclass(frozen=True, eq=False)
class Run:
    """Whatever its format on disk, all that it gives is in the present one."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not is_run(folder):
            cause = "a model file alone is not enough here" if folder.is_file() else f"it has no {RECORD_FILE}"
            raise PyrosetError(f"{folder} is not a run's folder: {cause}")
        record = read_json(folder / RECORD_FILE)
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise PyrosetError(f"{folder / RECORD_FILE} is not the record of a pyroset run")
        if record["format"] > FORMAT:
            raise PyrosetError(f"{folder} has the newer format {record['format']}, not {FORMAT}; upgrade pyroset")
        if missing := [key for key in _REQUIRED if key not in record]:
            raise PyrosetError(f"{folder / RECORD_FILE} is damaged: it lacks {missing[0]!r}")
        return cls(folder, format_1.upgrade_record(record) if record["format"] == 1 else record)

    @property
    def settings(self) -> Settings:
        """With the reject rate of any calibration in the field."""
        with self._reading(RECORD_FILE):
            settings = Settings.from_json(self.record["settings"])
        return replace(settings, reject_rate=self.metrics["reject_rate"]) if "field" in self.record else settings

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / "metrics.json")

    def results(self) -> tuple[Results, dict[str, Results]]:
        """The known test images, and each unknown set."""
        with self._reading("results.npz"):
            known, *unknown = map(Results.from_arrays, self._read_groups("results.npz").values())
            return known, dict(zip(self.record["unknown_sets"], unknown, strict=True))

    def training_images(self) -> TrainingImages | None:
        """None in format 1, or if the file was deleted to keep them private."""
        with self._reading(TRAINING_FILE):
            return TrainingImages(**groups["train"]) if (groups := self.saved_training("train")) else None

    def audit(self) -> Audit | None:
        """None where `training_images` is."""
        with self._reading(TRAINING_FILE):
            return Audit(**groups["audit"]) if (groups := self.saved_training("audit")) else None

    def saved_training(self, only: str | None = None) -> dict[str, Arrays]:
        return self._read_groups(TRAINING_FILE, only) if (self.folder / TRAINING_FILE).is_file() else {}

    def chains(self) -> dict[str, Arrays]:
        """`FitInfo.traces` and `.diverging`, for each head that a sampler fitted."""
        return self._read_groups("chains.npz")

    @property
    def input_scale(self) -> InputScale:
        with self._reading(RECORD_FILE):
            return InputScale.from_json(self.record["input_scale"])

    def parts(self) -> dict[str, SavedPart]:
        """Under the keys of `Splits.parts`."""
        parts = self.saved_splits()
        del parts["labelled"]
        with self._reading("splits.npz"):
            return {name: SavedPart(x["digests"], x["labels"], x["names"], x["groups"]) for name, x in parts.items()}

    def memory(self) -> Memory:
        """Of every image whose label the run has, test images included."""
        return {
            digest: Remembered(part, label, name)
            for part, saved in reversed(self.parts().items())
            if part != "unlabeled"
            for digest, label, name in zip(
                *(x.tolist() for x in (saved.digests, saved.labels, saved.names)), strict=True
            )
        }

    def seen(self) -> Seen:
        """For a model of format 1 or 2, which does not hold them."""
        parts = self.parts()
        trained = np.concatenate([parts[name].digests for name in ("train", "tuning", "negatives")])
        calibrated = self.saved_field()["digests"] if "field" in self.record else parts["calibration"].digests
        return Seen(np.unique(trained), np.unique(calibrated))

    def saved_field(self) -> Arrays:
        with self._reading(FIELD_FILE):
            return self._read_groups(FIELD_FILE)["field"]

    def used_digests(self) -> np.ndarray:
        """Those that a table of labels dropped are among them."""
        return np.concatenate([x["digests"] for name, x in self.saved_splits().items() if name != "unlabeled"])

    def origin(self, data_dir: str | None = None) -> Origin:
        labelled = self.kept_images(self.saved_splits()["labelled"])
        with self._reading(RECORD_FILE):
            location = Location(**self.record["location"])
        location = replace(location, data_dir=data_dir or location.data_dir)
        return Origin(self.record["command"], self.record["name"], self.record["about"], location, labelled)

    def kept_images(self, kept: Arrays) -> Samples:
        """Those whose pixels the run holds itself."""
        if not len(kept["labels"]):
            return NO_SAMPLES
        store = Framed(kept["values"], "kept", kept["names"].tolist()).with_scale(self.input_scale)
        images = Samples.of(store, kept["labels"]).with_group_ids(kept["groups"])
        return replace(images, digests=kept["digests"], shapes=kept["shapes"])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise PyrosetError(f"{self.folder / name} is damaged, or is not this run's: {cause}") from None

    def _read_groups(self, name: str, only: str | None = None) -> dict[str, Arrays]:
        """The arrays of an .npz file whose keys are GROUP/KEY: of every group, or `only` one."""
        groups: dict[str, Arrays] = {}
        try:
            with (self.folder / name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                for path in arrays:
                    group, _, key = path.partition("/")
                    if only in (None, group):
                        groups.setdefault(group, {})[key] = arrays[path]
        except (OSError, ValueError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise PyrosetError(f"cannot read {self.folder / name}: {first_line(error)}") from None
        if self.record["format"] == 1:
            return {group: format_1.upgrade_arrays(arrays) for group, arrays in groups.items()}
        return groups

    def saved_splits(self) -> dict[str, Arrays]:
        """The arrays of each of `Splits.parts`, and under "labelled", of `Origin.labelled`."""
        names = [*PARTS, *(f"unknown: {name}" for name in self.record["unknown_sets"]), "labelled"]
        parts = list(self._read_groups("splits.npz").values())
        if len(parts) != len(names) or not all("digests" in part for part in parts):
            raise PyrosetError(f"{self.folder / 'splits.npz'} is damaged, or is not this run's")
        return dict(zip(names, parts, strict=True))
