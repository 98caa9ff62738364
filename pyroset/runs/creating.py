"""The steps that make a run: from data, or from an earlier run and more labels."""

from dataclasses import dataclass, replace
from pathlib import Path

from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError
from pyroset.base.files import unused_path
from pyroset.base.messages import collect_warnings, note
from pyroset.data.datasets import Location
from pyroset.data.splits import PARTS, Splits, split
from pyroset.encoders.base import Encoder
from pyroset.model.storage import read_model
from pyroset.runs.labelling import read_labels
from pyroset.runs.run import Origin, Run
from pyroset.runs.writing import require_free, write_run
from pyroset.training.fitting import fit_model
from pyroset.training.refitting import add_labels
from pyroset.training.settings import Settings


@dataclass(frozen=True)
class Job:
    """How to fit, and where the run goes: to `out`, or else to a new folder under runs/."""

    settings: Settings
    command: str
    device: str = "auto"
    out: Path | None = None
    force: bool = False


def fit_run(job: Job, location: Location) -> Run:
    _check(job)
    with collect_warnings() as warnings:
        data = location.load()
        splits = split(data, job.settings.seed, hold_out_test=True)
        return _fit_and_write(job, splits, Origin(job.command, data.name, data.about, location), None, warnings)


def refit_run(job: Job, earlier: Run, labels: Path, data_dir: str | None = None) -> Run:
    """New heads on the earlier run's encoder and splits, with the images of the table `labels` added."""
    if job.out and job.out.resolve() == earlier.folder.resolve():
        raise PyrosetError("--from writes a new run; name another folder with --out")
    _check(job)
    with collect_warnings() as warnings:
        new, origin = read_labels(labels, earlier.record["classes"]), earlier.origin(data_dir)
        splits, labelled = add_labels(earlier.splits(data_dir), origin.labelled, new)
        note(f"{len(new):,} new labels, {len(labelled):,} over all rounds; none is used for calibration")
        encoder = read_model(earlier.folder, job.device).encoder
        return _fit_and_write(job, splits, replace(origin, command=job.command, labelled=labelled), encoder, warnings)


def _check(job: Job) -> None:
    resolve_device(job.device)
    require_free(job.out or unused_path(Path("runs", "new")), job.force)


def _fit_and_write(job: Job, splits: Splits, origin: Origin, encoder: Encoder | None, warnings: list[str]) -> Run:
    sizes = ", ".join(f"{count:,} {name}" for name in PARTS if (count := len(getattr(splits, name))))
    classes = f"{len(splits.classes)} classes" if len(splits.classes) > 1 else "one class, so novelty detection"
    note(f"{classes}; images: {sizes}")
    fit = fit_model(splits, job.settings, resolve_device(job.device), encoder)
    folder = job.out or unused_path(Path("runs", f"{origin.name}-{job.settings.guide.name}"))
    write_run(folder, fit, splits, origin, warnings, force=job.force)
    return Run.open(folder)
