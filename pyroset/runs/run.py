"""A run: the folder that `pyroset fit` writes, and later commands read."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_folder, read_json, write_json
from pyroset.data.datasets import Location
from pyroset.data.images import NO_IMAGES, Images
from pyroset.data.splits import Splits
from pyroset.data.stores import Framed
from pyroset.model.storage import MODEL_FILE
from pyroset.predictive.conformal import threshold
from pyroset.runs.results import Results, score_test_sets, summarise
from pyroset.training.fitting import Fit
from pyroset.training.settings import Settings

FORMAT = 1
RECORD_FILE = "run.json"
_OURS = {MODEL_FILE, RECORD_FILE, "metrics.json", "results.npz", "splits.npz", "chains.npz"}
_OURS |= {"report.html", "figures", "diagnostics"}
_REQUIRED = ("command", "name", "about", "location", "classes", "unknown_sets", "seen_kinds", "settings")


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a run's images came from. `labelled` are those added by hand, which the run keeps itself."""

    command: str
    name: str
    about: str
    location: Location
    labelled: Images = NO_IMAGES


def require_free(folder: Path, force: bool, marker: str = RECORD_FILE) -> None:
    """Refuse, before any work, a folder that writing would damage."""
    if folder.is_dir() and folder.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise PyrosetError(f"{folder} holds the current folder; name a new folder")
    parent = next(x for x in folder.resolve().parents if x.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise PyrosetError(f"cannot write {folder}: {parent} is not a folder that can be written to")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / marker).is_file():
        raise PyrosetError(f"{folder} exists and was not written by this command; name a new folder")
    if not force:
        raise PyrosetError(f"{folder} holds an earlier run; name a new folder, or replace it with --force")


def write_run(folder: Path, fit: Fit, splits: Splits, origin: Origin, warnings: list[str], *, force: bool) -> None:
    known, unknown = score_test_sets(fit, splits)
    model, network = fit.model, fit.model._network
    record = {
        "format": FORMAT,
        "command": origin.command,
        "name": origin.name,
        "about": origin.about,
        "location": asdict(origin.location),
        "classes": model.classes,
        "encoder": network.encoder.name,
        "evidence": network.evidence.names if network.evidence else [],
        "unknown_sets": list(unknown),
        "seen_kinds": splits.seen_kinds,
        "threshold": model.reject_rate and threshold(model._contents.held_out, model.reject_rate),
        "warnings": warnings,
        "losses": fit.prepared.losses | {name: info.losses for name, info in fit.infos.items()},
        "facts": {name: info.facts for name, info in fit.infos.items()},
        "device": network.encoder.device.type,
        **model._provenance,
    }
    results = {
        f"{i}/{key}": x for i, part in enumerate([known, *unknown.values()]) for key, x in part.to_arrays().items()
    }
    parts = [*splits.parts().values(), origin.labelled]
    members = {f"{i}/{key}": getattr(part, key) for i, part in enumerate(parts) for key in ("identity", "labels")}
    members[f"{len(parts) - 1}/values"] = origin.labelled.read(network.encoder.frame)
    chains = {
        f"{name}/{key}": getattr(info, key) for name, info in fit.infos.items() for key in ("traces", "diverging")
    }

    require_free(folder, force)
    with atomic_folder(folder, replace=force) as scratch:
        model.save(scratch / MODEL_FILE)
        write_json(scratch / RECORD_FILE, record)
        metrics = {"reject_rate": model.reject_rate} | summarise(known, unknown, splits.seen_kinds)
        write_json(scratch / "metrics.json", metrics)
        for name, arrays in (("results", results), ("splits", members), ("chains", chains)):
            present: dict[str, Any] = {key: x for key, x in arrays.items() if x is not None}
            np.savez(scratch / f"{name}.npz", **present)
        if folder.is_dir():  # what the user put beside the earlier run stays
            shutil.copytree(folder, scratch, True, lambda at, _: _OURS if at == str(folder) else (), dirs_exist_ok=True)


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / RECORD_FILE).is_file():
            cause = "a model file alone is not enough here" if folder.is_file() else f"it has no {RECORD_FILE}"
            raise PyrosetError(f"{folder} is not a run's folder: {cause}")
        record = read_json(folder / RECORD_FILE)
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise PyrosetError(f"{folder / RECORD_FILE} is not the record of a pyroset run")
        if record["format"] > FORMAT:
            raise PyrosetError(f"{folder} has the newer format {record['format']}, not {FORMAT}; upgrade pyroset")
        if missing := [key for key in _REQUIRED if key not in record]:
            raise PyrosetError(f"{folder / RECORD_FILE} is damaged: it lacks {missing[0]!r}")
        return cls(folder, record)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise PyrosetError(f"{self.folder / name} is damaged, or is not this run's: {cause}") from None

    @property
    def settings(self) -> Settings:
        with self._reading(RECORD_FILE):
            return Settings.from_json(self.record["settings"])

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / "metrics.json")

    def _groups(self, name: str) -> dict[str, dict[str, np.ndarray]]:
        groups: dict[str, dict[str, np.ndarray]] = {}
        try:
            with (self.folder / name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                for key, array in arrays.items():
                    groups.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = array
        except (OSError, ValueError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise PyrosetError(f"cannot read {self.folder / name}: {first_line(error)}") from None
        return groups

    def results(self) -> tuple[Results, dict[str, Results]]:
        """The known test images, and each unknown set."""
        with self._reading("results.npz"):
            known, *unknown = map(Results.from_arrays, self._groups("results.npz").values())
            return known, dict(zip(self.record["unknown_sets"], unknown, strict=True))

    def chains(self) -> dict[str, dict[str, np.ndarray]]:
        """`FitInfo.traces` and `.diverging`, for each head that a sampler fitted."""
        return self._groups("chains.npz")

    def _members(self) -> list[dict[str, np.ndarray]]:
        """The identities and labels of each of `Splits.parts`, and then of the images labelled later."""
        parts = list(self._groups("splits.npz").values())
        if len(parts) != 7 + len(self.record["unknown_sets"]) or not all("identity" in part for part in parts):
            raise PyrosetError(f"{self.folder / 'splits.npz'} is damaged, or is not this run's")
        return parts

    def used_digests(self, *, fitted_only: bool = False) -> np.ndarray:
        """Of the images that were labelled, held out or tested on; or only of those behind the model."""
        parts = self._members()
        del parts[5]  # unlabelled
        return np.concatenate([part["identity"][:, 0] for part in (parts[:3] + parts[4:5] if fitted_only else parts)])

    def origin(self, data_dir: str | None = None) -> Origin:
        kept = self._members()[-1]
        labelled = NO_IMAGES
        if len(kept["labels"]):
            labelled = replace(Images.of(Framed(kept["values"], "labelled"), kept["labels"]), identity=kept["identity"])
        with self._reading(RECORD_FILE):
            location = Location(**self.record["location"])
        location = replace(location, data_dir=data_dir or location.data_dir)
        return Origin(self.record["command"], self.record["name"], self.record["about"], location, labelled)

    def splits(self, data_dir: str | None = None) -> Splits:
        """The very images of the fit, found again by their content wherever they now lie in the data."""
        origin = self.origin(data_dir)
        data = origin.location.load()
        sources = [origin.labelled, data.train, data.val, data.test, data.negatives, data.unlabeled]
        everything = Images.join([*sources, *data.unknown_tests.values()]).inspected()
        digests, first = np.unique(everything.digests, return_index=True)
        parts = []
        for saved in self._members()[:-1]:
            wanted = saved["identity"][:, 0]
            if missing := int((~np.isin(wanted, digests)).sum()):
                raise PyrosetError(
                    f"{origin.location.data} has changed since the fit: {missing:,} or more images are gone"
                )
            parts.append(everything[first[np.searchsorted(digests, wanted)]].labelled(saved["labels"]))
        unknown = dict(zip(self.record["unknown_sets"], parts[6:], strict=True))
        train, tuning, calibration, test, negatives, unlabeled = parts[:6]
        seen = tuple(self.record["seen_kinds"])
        return Splits(self.record["classes"], train, tuning, calibration, test, negatives, unlabeled, unknown, seen)
