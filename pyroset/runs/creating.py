"""The steps that make a run: from data, or from an earlier run with changed data or more labels."""

from dataclasses import dataclass, replace
from pathlib import Path

from pyroset.base.devices import resolve_device
from pyroset.base.messages import collect_warnings, note
from pyroset.data.dataset import clean
from pyroset.data.location import Location
from pyroset.data.names import listed
from pyroset.data.splits import PARTS, Splits, split
from pyroset.encoders.base import Encoder
from pyroset.model.storage import read_model
from pyroset.runs.finding import find_splits
from pyroset.runs.labelling import read_labels
from pyroset.runs.run import Origin, Run
from pyroset.runs.writing import Draft
from pyroset.training.changed_data import divide_as_before, find_changes
from pyroset.training.fitting import fit_model
from pyroset.training.refitting import add_labels, with_labelled
from pyroset.training.settings import Settings

_CLASSES_NAMED = 100


@dataclass(frozen=True)
class Job:
    settings: Settings
    command: str
    device: str
    draft: Draft
    """Takes the run, for the caller to finish and publish."""


def fit_run(job: Job, location: Location) -> Run:
    resolve_device(job.device)
    with collect_warnings() as warnings:
        data = location.load()
        splits = split(data, job.settings.seed, hold_out_test=True)
        return _fit_and_write(job, splits, Origin(job.command, data.name, data.about, location), None, warnings)


def refit_run(job: Job, earlier: Run, location: Location | None, labels: Path | None, data_dir: str | None) -> Run:
    """New heads on the earlier run's encoder: for the data now at `location`, with the table `labels`, or both."""
    encoder = read_model(earlier.folder, job.device).encoder
    origin = replace(earlier.origin(data_dir), command=job.command)
    with collect_warnings() as warnings:
        if location is None:
            splits = find_splits(earlier, data_dir)
        else:
            splits, origin = _follow_data(earlier, origin, location, job.settings.seed)
        if labels:
            new = read_labels(labels, splits.classes, splits.scale)
            splits, labelled = add_labels(splits, origin.labelled, new)
            note(f"{len(new):,} new labels, {len(labelled):,} over all rounds; none is used for calibration")
            origin = replace(origin, labelled=labelled)
        return _fit_and_write(job, splits, origin, encoder, warnings)


def _follow_data(earlier: Run, origin: Origin, location: Location, seed: int) -> tuple[Splits, Origin]:
    data, memory = clean(location.load(), earlier.input_scale), earlier.memory()
    for line in find_changes(memory, data, origin.labelled).describe() or ["the images and labels are the same"]:
        note(f"since {earlier.folder}: {line}")
    splits = with_labelled(divide_as_before(data, memory, seed), origin.labelled)
    before, after = earlier.record["classes"], splits.classes
    for change, names, others in (("new", after, before), ("gone", before, after)):
        if changed := [name for name in names if name not in others]:
            note(f"classes that are {change}: {listed(changed, _CLASSES_NAMED)}")
    return splits, replace(origin, name=data.name, about=data.about, location=location)


def _fit_and_write(job: Job, splits: Splits, origin: Origin, encoder: Encoder | None, warnings: list[str]) -> Run:
    classes = f"{len(splits.classes):,} classes" if len(splits.classes) > 1 else "one class, so novelty detection"
    note(f"{classes}: {listed(splits.classes, _CLASSES_NAMED)}")
    note("images: " + ", ".join(f"{count:,} {name}" for name in PARTS if (count := len(getattr(splits, name)))))
    fit = fit_model(splits, job.settings, resolve_device(job.device), encoder)
    return job.draft.write(fit, splits, origin, warnings)
