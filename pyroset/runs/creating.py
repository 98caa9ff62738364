"""The steps that make a run: from data, or from an earlier run with changed data or more labels."""

from dataclasses import dataclass, replace
from pathlib import Path

from pyroset.base.devices import resolve_device
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean
from pyroset.data.images import Images
from pyroset.data.location import Location
from pyroset.data.names import listed
from pyroset.data.splits import PARTS, Splits, with_calibration
from pyroset.encoders.features import FeatureStore
from pyroset.model.storage import read_model
from pyroset.runs.before_and_after import before_and_after
from pyroset.runs.finding import find_splits
from pyroset.runs.labelling import read_labels
from pyroset.runs.run import Origin, Run
from pyroset.runs.writing import Draft
from pyroset.training.changed_data import divide_as_before, find_changes
from pyroset.training.fitting import Fit, fit_model
from pyroset.training.near_copies import regrouped, tell_of_shared_groups, with_groups
from pyroset.training.refitting import add_labels, with_labelled
from pyroset.training.setting_up import CLASSES_NAMED, SetUp, announce_classes, set_up
from pyroset.training.settings import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    command: str
    device: str
    draft: Draft
    """Takes the run, for the caller to finish and publish."""


def fit_run(job: Job, location: Location) -> Run:
    device = resolve_device(job.device)
    with collect_warnings() as warnings:
        data = location.load()
        start = set_up(data, job.settings, device, hold_out_test=True)
        fit = _fit(start, job.settings)
        return job.draft.write(fit, start.splits, Origin(job.command, data.name, data.about, location), warnings)


def refit_run(job: Job, earlier: Run, location: Location | None, labels: Path | None, data_dir: str | None) -> Run:
    """New heads on the earlier run's encoder: for the data now at `location`, with the table `labels`, or both."""
    before, recipe, seed = read_model(earlier.folder, job.device), job.settings.recipe, job.settings.seed
    features = FeatureStore(before.encoder)
    origin = replace(earlier.origin(data_dir), command=job.command)
    with collect_warnings() as warnings, seeded(seed, features.encoder.device):
        if "field" in earlier.record:
            warn("a refit sets its threshold on the fit's own images; run pyroset calibrate on it again")
        if location is None:
            splits = find_splits(earlier, data_dir)
        else:
            splits, origin = _follow_data(earlier, origin, location, job.settings, features)
        if labels:
            own = Images.join([origin.labelled, splits.with_labels()])
            splits, labelled = add_labels(
                splits, origin.labelled, read_labels(labels, splits.classes, splits.scale, own)
            )
            origin = replace(origin, labelled=labelled)
        if recipe.finds_near_copies and labels:
            splits = regrouped(splits, features)
        tell_of_shared_groups(splits)
        announce_classes(splits.classes)
        if not recipe.can_cross_fit:
            splits = with_calibration(splits, seed)
        fit = _fit(start := SetUp(splits, features), job.settings)
    measured = before_and_after(before, earlier.fitted_digests(), fit.model, start, job.settings)
    return job.draft.write(fit, splits, origin, warnings, before_and_after=measured)


def _follow_data(
    earlier: Run, origin: Origin, location: Location, settings: Settings, features: FeatureStore
) -> tuple[Splits, Origin]:
    data, memory = clean(location.load(), earlier.input_scale), earlier.memory()
    for line in find_changes(memory, data, origin.labelled).describe() or ["the images and labels are the same"]:
        note(f"since {earlier.folder}: {line}")
    if settings.recipe.finds_near_copies:
        data = with_groups(data, features)
    splits = with_labelled(divide_as_before(data, memory, settings.seed), origin.labelled)
    before, after = earlier.record["classes"], splits.classes
    for change, names, others in (("new", after, before), ("gone", before, after)):
        if changed := [name for name in names if name not in others]:
            note(f"classes that are {change}: {listed(changed, CLASSES_NAMED)}")
    return splits, replace(origin, name=data.name, about=data.about, location=location)


def _fit(start: SetUp, settings: Settings) -> Fit:
    splits = start.splits
    note("images: " + ", ".join(f"{count:,} {name}" for name in PARTS if (count := len(getattr(splits, name)))))
    return fit_model(start, settings)
