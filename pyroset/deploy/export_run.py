"""Exporting a run, whose own images check the file and set its int8 threshold."""

from pathlib import Path

from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.stores import Array
from pyroset.deploy.exporting import Checked, export, require_int8_possible
from pyroset.model.storage import read_model
from pyroset.runs.finding import find_splits
from pyroset.runs.run import Run, is_run

_MAX_TESTED = 1000  # of known test images, and of unknown ones


def export_run(path: Path, out: Path, *, int8: bool, data_dir: str | None = None) -> Checked:
    """`path` may be a model file, but for `int8`."""
    model = read_model(path, "cpu")
    if not int8:
        return export(model, out, _thumbnails(Run.open(path)) if is_run(path) else NO_SAMPLES)
    require_int8_possible(model)
    splits = find_splits(Run.open(path), data_dir)
    test, unknown = (
        x[:: 1 + len(x) // _MAX_TESTED] for x in (splits.tested, Samples.join(splits.unknown_tests.values()))
    )
    if len(splits.calibration):
        return export(model, out, splits.calibration, int8=True, others=Samples.join([test, unknown]))
    return export(model, out, test, int8=True, others=unknown)


def _thumbnails(run: Run) -> Samples:
    """Of test images of each verdict. The run keeps them, so its data need not be at hand."""
    known, unknown = run.results()
    pictures = (x.example_pixels for x in (known, *unknown.values()))
    return Samples.join(Samples.of(Array(x, "thumbnails")) for x in pictures if len(x))
