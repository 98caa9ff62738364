"""The steps that make a run: from data, from an earlier run with changed data or more labels, or by calibrating one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean
from pyroset.data.location import BUILT_IN, Location
from pyroset.data.names import CLASSES_NAMED, UNKNOWN, counted, listed, unified
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.sources import read_inputs, read_labelled, warn_if_whole
from pyroset.data.splits import PARTS, check_refit_groups, with_calibration, without_leaks
from pyroset.encoders.features import FeatureStore
from pyroset.labelling.table import read_labels
from pyroset.model.calibrating import calibrate
from pyroset.model.model import Model
from pyroset.model.storage import load
from pyroset.runs.before_and_after import before_and_after
from pyroset.runs.finding import find_field, find_samples
from pyroset.runs.run import Run
from pyroset.runs.writing import Draft
from pyroset.training.fitting import fit_model
from pyroset.training.near_copies import with_groups, with_new_pool
from pyroset.training.refitting import add_labels, describe_changes, divide_as_before, with_labelled
from pyroset.training.setting_up import SetUp, announce_classes, set_up
from pyroset.training.settings import Settings


class Job(NamedTuple):
    """What every command that makes a run is told."""

    out: Path | None
    force: bool
    device: str
    command: str


def write_fit(draft: Draft, location: Location, settings: Settings, job: Job) -> Run:
    target = resolve_device(job.device)
    with collect_warnings() as warnings:
        start = set_up(location.load(), settings, target, hold_out_test=True)
        _announce_images(start.samples)
        fit = fit_model(start, _with_folder_parents(settings, location, start.samples.classes))
        return draft.write(fit, start.audit, location, {"command": job.command, "warnings": warnings})


def write_refit(
    draft: Draft,
    earlier: Run,
    job: Job,
    location: Location | None,
    labels: Path | None,
    pool: str | None,
    settings: Settings,
    data_dir: str | None,
) -> Run:
    """New heads on the earlier run's encoder, for any of: the data now at `location`, `labels`, a new `pool`."""
    before, recipe = load(earlier.folder, device=job.device), settings.recipe
    features = FeatureStore(before.encoder, before.neck.text_vectors)
    with collect_warnings() as warnings, seeded(settings.seed, features.encoder.device):
        field = find_field(earlier)
        samples = _follow_data(earlier, location, settings, features) if location else find_samples(earlier, data_dir)
        location = (location or earlier.location(data_dir)).with_pool(pool)
        if location.unlabeled:  # as it is now
            now = read_inputs([location.unlabeled], boxes=before.has_boxes).with_scale(samples.scale).identified()
            samples = without_leaks(samples.with_parts(unlabeled=now))
            samples = with_new_pool(samples, finds_near_copies=recipe.near_copies)
        elif gone := earlier.location().unlabeled:
            warn(f"the run's pool at {gone} is gone or empty, so it is not used; name another with --unlabeled")
            samples = samples.with_parts(unlabeled=NO_SAMPLES)
        if labels:
            own = samples[~samples.is_in("unlabeled")]
            samples = add_labels(samples, read_labels(labels, samples.classes, samples.scale, own))
            samples = with_groups(samples, features) if recipe.near_copies else samples
        samples = check_refit_groups(samples, may_ignore_groups="may_ignore_groups" in earlier.record)
        announce_classes(samples.classes)
        if settings.words == earlier.settings.words:  # a class may have gone
            settings = replace(settings, words=settings.words.among(samples.classes))
        settings = _with_folder_parents(settings, location, samples.classes)
        samples = samples if recipe.can_cross_fit else with_calibration(samples, settings.seed)
        _announce_images(samples)
        if len(field) and (added := [x for x in samples.classes if x not in before.classes and x not in field.labels]):
            warn(
                f"the reject rate does not cover {listed(added)}: the threshold rests on images from the field that "
                "were taken without them; calibrate the new run on images of every class"
            )
        choice = before.provenance.get("encoder_choice")
        fit = fit_model(start := SetUp(samples.with_parts(field=field), features, encoder_choice=choice), settings)
    if len(field) and (detector := before.calibration.get("detector")):
        fit.model.provenance["calibration"]["detector"] = detector
    compared = before_and_after(before, fit.model, start, settings)
    record = {"command": job.command, "warnings": warnings, "before_and_after": compared} | earlier.bequest()
    if len(field):
        record["field"] = earlier.record["field"] | {"warnings": []}
    return draft.write(fit, start.audit, location, record)


def write_calibration(
    draft: Draft, earlier: Run, calibrate: Callable[[], tuple[Model, Samples]], location: Location, command: str
) -> Run:
    """`calibrate` is `calibrate_on`, with the earlier run's model."""
    with collect_warnings() as warnings:
        model, field = calibrate()
        if n_tested := int(field.is_among(earlier.samples.part("test").digests).sum()):
            warn(f"{n_tested:,} of these are the run's test images, so its test no longer checks the reject rate")
    record = {"field": {"command": command, "data": location.data, "warnings": warnings}}
    return draft.write_calibrated(earlier, model, field, record)


def calibrate_on(
    model: Model, location: Location, rate: float | None, *, labels: bool, detector: str | None
) -> tuple[Model, Samples]:
    """On the images of every split. Without `labels`, every one is known."""
    needs_boxes = model.has_boxes and detector is None
    if location.data in BUILT_IN:
        images = location.load().part("test")
    elif labels:
        images = read_labelled(location.data, location.as_deep_as(model.classes, has_boxes=model.has_boxes))
        images = (warn_if_whole(images) if needs_boxes else images).labelled(unified(images.labels, model.classes))
    else:
        images = read_inputs([location.data], location.path_column, boxes=needs_boxes)
    others = set(images.labels.tolist()) - {"", UNKNOWN}
    if not labels:
        images = images.labelled("")
    elif others and others.isdisjoint(model.classes):
        if len(others) > 1 or not others <= {*Path(location.data).with_suffix("").parts}:  # as in 'field/*.jpg'
            raise PyrosetError(
                f"no label in {location.data} is one of the model's classes ({listed(sorted(others))}); give the "
                "folder of known images alone, or --no-labels if every image is known"
            )
        images = images.labelled(np.where(images.labels == UNKNOWN, UNKNOWN, ""))
    note(f"calibrating on {counted(len(images), *(['box', 'boxes'] if images.has_boxes else ['image']))}")
    return calibrate(model, images, rate, detector)


def _follow_data(earlier: Run, location: Location, settings: Settings, features: FeatureStore) -> Samples:
    saved, needs_threshold = earlier.samples, not settings.words.descriptions
    data = clean(location.load(), saved.scale, earlier.record["classes"], needs_threshold=needs_threshold)
    for line in describe_changes(saved, data) or ["the images and labels are the same"]:
        note(f"since {earlier.folder}: {line}")
    data = with_groups(data, features) if settings.recipe.near_copies else data
    samples = with_labelled(divide_as_before(data, saved, settings.seed), saved[saved.is_picked])
    before, after = earlier.record["classes"], samples.classes
    for change, names, others in (("new", after, before), ("gone", before, after)):
        if changed := [name for name in names if name not in others]:
            note(f"classes that are {change}: {listed(changed, CLASSES_NAMED)}")
    return samples


def _with_folder_parents(settings: Settings, location: Location, classes: list[str]) -> Settings:
    words = settings.words.checked(classes)
    return replace(settings, words=words.with_outer_folders(classes) if (location.class_depth or 1) > 1 else words)


def _announce_images(samples: Samples) -> None:
    note("images: " + ", ".join(f"{len(rows):,} {name}" for name, rows in samples.part(*PARTS).parts().items()))
