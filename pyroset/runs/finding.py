"""Finding a run's images again, by their content."""

import glob
import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import clean
from pyroset.data.location import BUILT_IN, Location
from pyroset.data.names import listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import PARTS, Splits
from pyroset.encoders.features import FeatureStore
from pyroset.labelling.audit import Audit
from pyroset.model.storage import read_model
from pyroset.runs.run import LABELS_FILE, Origin, Run, SavedPart
from pyroset.training.changed_data import find_changes


def find_splits(run: Run, data_dir: str | None = None) -> Splits:
    """The very images and labels of the fit, whatever their files are called by now."""
    origin, parts = run.origin(data_dir), run.parts()
    everything = _read_again(run, origin, np.concatenate([part.digests for part in parts.values()]))
    digests, first = np.unique(everything.digests, return_index=True)
    if gone := [name for part in parts.values() for name in part.names[~np.isin(part.digests, digests)].tolist()]:
        raise PyrosetError(
            f"{origin.location.data} has changed since the fit: {len(gone):,} images are gone or altered "
            f"({listed(gone, 3)}); put them back, or give DATA again: {_refit_command(run)}"
        )

    def find(part: SavedPart) -> Samples:
        return (
            everything[first[np.searchsorted(digests, part.digests)]].labelled(part.labels).with_group_ids(part.groups)
        )

    return Splits(
        run.record["classes"],
        **{name: find(parts[name]) for name in PARTS},
        unknown_tests={name: find(parts[f"unknown: {name}"]) for name in run.record["unknown_sets"]},
        seen_kinds=tuple(run.record["seen_kinds"]),
        scale=run.input_scale,
        picked=origin.labelled.digests,
    )


def find_field_images(run: Run) -> Samples:
    """Those that the run was calibrated on. Format 2 kept only their digests, and where they lay."""
    if "values" in (saved := run.saved_field()):
        return run.kept_images(saved)
    data = run.record["field"]["data"]
    with suppress(PyrosetError):
        images = Location(data).load_everything().with_scale(run.input_scale).identified()
        if np.isin(saved["digests"], images.digests).all():
            return images[np.isin(images.digests, saved["digests"])]
    raise PyrosetError(
        f"the images that {run.folder} was calibrated on are no longer at {data}; put them back, or calibrate it again"
    )


def find_audit(run: Run, device: str, data_dir: str | None = None, splits: Splits | None = None) -> Audit:
    """The one that the run saved, or a new one from its images, whose `splits` the caller may have found already."""
    is_blind = run.record["format"] < 3 and run.settings.encoder.learns_labels  # it went by that encoder's features
    if not is_blind and (audit := run.audit()):
        return audit
    features = FeatureStore(read_model(run.folder, device).encoder)
    return Audit.of(splits or find_splits(run, data_dir), features)


def _read_again(run: Run, origin: Origin, wanted: np.ndarray) -> Samples:
    location, images = origin.location, NO_SAMPLES
    if location.data not in BUILT_IN and not (
        os.path.lexists(location.data) or glob.glob(location.data, recursive=True)
    ):
        raise PyrosetError(f"the run's data is no longer at {location.data}; give its new place: {_refit_command(run)}")
    with suppress(PyrosetError):  # the data need not be fit for a fresh start, as long as the run's images are in it
        data = clean(location.load(), run.input_scale)
        changes, images = find_changes(run.memory(), data, origin.labelled), data.everything()
        if lines := replace(changes, missing=[]).describe():
            warn(f"these changes to the data are not used unless you give DATA again: {'; '.join(lines)}")
    if not np.isin(wanted, Samples.join([origin.labelled, images]).digests).all():
        images = location.load_everything().with_scale(run.input_scale).identified()
    return Samples.join([origin.labelled, images])


def _refit_command(run: Run) -> str:
    labels = f" --labels {path}" if (path := run.folder / LABELS_FILE).is_file() else ""
    return f"pyroset fit --from {run.folder} DATA{labels}"
