"""Finding a run's images again, by their content."""

from contextlib import suppress
from dataclasses import replace

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import clean
from pyroset.data.globs import exists
from pyroset.data.location import BUILT_IN, Location
from pyroset.data.names import listed
from pyroset.data.rows import Array
from pyroset.data.samples import Samples
from pyroset.encoders.features import FeatureStore
from pyroset.labelling.audit import Audit
from pyroset.legacy.runs import find_field_images
from pyroset.model.storage import load
from pyroset.runs.run import LABELS_FILE, Run
from pyroset.training.refitting import describe_changes


def find_samples(run: Run, data_dir: str | None = None) -> Samples:
    """The very images and labels of the fit, whatever their files are called by now. Its pool may have shrunk."""
    location, saved = run.location(data_dir).with_pool(None), run.samples[~run.samples.is_in("field")]
    needed = saved[~saved.is_picked & ~saved.is_in("unlabeled")]
    images = Samples.join([saved[saved.is_picked], _read_again(run, location, needed)])
    saved = saved[~saved.is_in("unlabeled") | saved.is_among(images.digests)]
    if gone := saved.without(images.digests).names():
        raise PyrosetError(
            f"{location.data} has changed since the fit: {len(gone):,} images are gone or altered "
            f"({listed(gone, 3)}); put them back, or give DATA again: {_refit_command(run)}"
        )
    found = images.find(saved.digests)
    return replace(saved, sources=found.sources, indices=found.indices)


def find_field(run: Run) -> Samples:
    """The images that the run was calibrated on afterwards, if any."""
    field = run.samples.part("field")
    return (
        field if all(isinstance(x, Array) for x in field.sources) else find_field_images(run.folder, run.record, field)
    )


def find_audit(run: Run, device: str, data_dir: str | None = None, samples: Samples | None = None) -> Audit:
    """The one that the run saved, or a new one from its `samples`, which the caller may have found already."""
    return run.audit() or Audit.of(
        samples or find_samples(run, data_dir), FeatureStore(load(run.folder, device=device).encoder)
    )


def _read_again(run: Run, location: Location, wanted: Samples) -> Samples:
    if location.data not in BUILT_IN and not exists(location.data):
        raise PyrosetError(f"the run's data is no longer at {location.data}; give its new place: {_refit_command(run)}")
    with suppress(PyrosetError):  # the data need not be fit for a fresh start, as long as the run's images are in it
        data = clean(location.load(), wanted.scale, run.record["classes"])
        if lines := describe_changes(run.samples, data, missing=False):
            warn(f"these changes to the data are not used unless you give DATA again: {'; '.join(lines)}")
        if wanted.is_among(data.digests).all():
            return data
    return (
        location.load_everything(boxes=run.record.get("has_boxes", False))
        .with_scale(wanted.scale)
        .identified(checked=False)
    )


def _refit_command(run: Run) -> str:
    labels = f" --labels {path}" if (path := run.folder / LABELS_FILE).is_file() else ""
    return f"pyroset fit --from {run.folder} DATA{labels}"
