"""The steps that make a run: from data, or from an earlier run with changed data or more labels."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pyroset.base.devices import resolve_device
from pyroset.base.messages import collect_warnings, note
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean
from pyroset.data.location import Location
from pyroset.data.names import counted, listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import PARTS, Splits, check_refit_groups, with_calibration
from pyroset.encoders.features import FeatureStore
from pyroset.labelling.table import read_labels
from pyroset.model.seen import Seen, require_enough_new
from pyroset.predictive.conformal import check_rate
from pyroset.runs.before_and_after import before_and_after
from pyroset.runs.finding import find_field_images, find_splits
from pyroset.runs.run import Origin, Run, open_model
from pyroset.runs.writing import Draft
from pyroset.training.changed_data import divide_as_before, find_changes
from pyroset.training.fitting import Fit, fit_model
from pyroset.training.near_copies import regrouped, with_groups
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
        _announce_images(start.splits)
        fit = fit_model(start, job.settings)
        return job.draft.write(fit, start.splits, Origin(job.command, data.name, data.about, location), warnings)


def refit_run(job: Job, earlier: Run, location: Location | None, labels: Path | None, data_dir: str | None) -> Run:
    """New heads on the earlier run's encoder: for the data now at `location`, with the table `labels`, or both."""
    before, recipe, seed = open_model(earlier.folder, job.device), job.settings.recipe, job.settings.seed
    features = FeatureStore(before.encoder)
    origin = replace(earlier.origin(data_dir), command=job.command)
    with collect_warnings() as warnings, seeded(seed, features.encoder.device):
        field = find_field_images(earlier) if "field" in earlier.record else NO_SAMPLES
        if location is None:
            splits = find_splits(earlier, data_dir)
        else:
            splits, origin = _follow_data(earlier, origin, location, job.settings, features)
        if labels:
            own = Samples.join([origin.labelled, splits.with_labels()])
            splits, labelled = add_labels(
                splits, origin.labelled, read_labels(labels, splits.classes, splits.scale, own)
            )
            origin = replace(origin, labelled=labelled)
        if recipe.finds_near_copies and labels:
            splits = regrouped(splits, features)
        splits = check_refit_groups(splits, may_ignore_groups=earlier.record["format"] < 3)
        announce_classes(splits.classes)
        if not recipe.can_cross_fit:
            splits = with_calibration(splits, seed)
        _announce_images(splits)
        fit = _refit(job.settings, field, start := SetUp(splits, features))
    more = {"before_and_after": before_and_after(before, fit.model, start, partial(_refit, job.settings, field))}
    if len(field):
        more["field"] = earlier.record["field"] | {"warnings": []}
    return job.draft.write(fit, splits, origin, warnings, **more)


def _refit(settings: Settings, field: Samples, start: SetUp) -> Fit:
    """Any `field` images set the threshold again, and the reject rate is then theirs to honour."""
    if not len(field):
        return fit_model(start, settings)
    assert settings.reject_rate is not None
    require_enough_new(n_new := len(field.without(Seen.of(start.splits).trained)), len(field))
    check_rate(settings.reject_rate, n_new)
    note(f"the threshold is set on the run's {counted(n_new, 'image')} from the field")
    return fit_model(start, replace(settings, reject_rate=None)).calibrated_on(field, settings.reject_rate)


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


def _announce_images(splits: Splits) -> None:
    note("images: " + ", ".join(f"{count:,} {name}" for name in PARTS if (count := len(getattr(splits, name)))))
