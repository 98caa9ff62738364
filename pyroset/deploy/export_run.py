"""Exporting a run, whose own images check the file and set its int8 threshold."""

from pathlib import Path

from pyroset.data.rows import Array
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import fair_test
from pyroset.deploy.exporting import Checked, export, require_int8_possible
from pyroset.model.storage import load
from pyroset.runs.finding import find_samples
from pyroset.runs.run import Run, is_run

_MAX_TESTED = 1000  # of known test images, and of unknown ones


def export_run(path: Path, out: Path, *, int8: bool, data_dir: str | None = None) -> Checked:
    """`path` may be a model file, but for `int8`."""
    model = load(path, device="cpu")
    if not int8:
        return export(model, out, _thumbnails(Run.open(path)) if is_run(path) else NO_SAMPLES)
    require_int8_possible(model)
    samples = find_samples(Run.open(path), data_dir)
    test, unknown = (x[:: 1 + len(x) // _MAX_TESTED] for x in (fair_test(samples), samples[samples.is_unknown_test]))
    if len(samples.part("calibration")):
        return export(model, out, samples.part("calibration"), int8=True, others=Samples.join([test, unknown]))
    return export(model, out, test, int8=True, others=unknown)


def _thumbnails(run: Run) -> Samples:
    """Of test images of each verdict. The run keeps them, so its data need not be at hand."""
    known, unknown = run.results()
    pictures = (x.example_pixels for x in (known, *unknown.values()))
    return Samples.join(Samples.of(Array(x, "thumbnails")) for x in pictures if len(x))
