"""Writing a run's folder, whole or not at all."""

import os
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base import layouts, ownership
from pyroset.base.files import scratch_folder, unused_path, write_json, writing_to
from pyroset.data.samples import Samples
from pyroset.data.splits import Splits
from pyroset.labelling.audit import Audit
from pyroset.model.fitted import FittedModel
from pyroset.model.score_weights import score_weights
from pyroset.model.storage import FORMAT, MODEL_FILE, write_model
from pyroset.predictive.conformal import images_needed
from pyroset.predictive.metrics import by_rate
from pyroset.runs.results import Results, score_test_sets, summarise
from pyroset.runs.run import FIELD_FILE, RECORD_FILE, TRAINING_FILE, Arrays, Origin, Run
from pyroset.runs.training_images import TrainingImages
from pyroset.training.fitting import Fit

_MAX_FIELD_KEPT = 2000  # twice what the least default rate wants


def require_free(folder: Path, force: bool) -> None:
    """Refuse, before any work, a folder that writing a run would damage."""
    ownership.require_free(folder, force, layouts.RUN)


class Draft(ExitStack):
    """A run that is written under a hidden name, finished there, and published as the last step.

    Until then an earlier run in its place is untouched, and no other fit can mix with it. Use it in a `with` block.
    """

    def __init__(self, out: Path | None, *, force: bool) -> None:
        """With no `out`, the run gets a new folder under runs/."""
        super().__init__()
        self.folder, self._is_named, self._force = out or unused_path(Path("runs", "new")), out is not None, force
        self._scratch: Path | None = None
        self._identity: os.stat_result | None = None
        require_free(self.folder, force)

    @property
    def is_published(self) -> bool:
        """Asks the disk, so it is right wherever an interrupt fell."""
        record = self.folder / RECORD_FILE
        return bool(self._identity and record.exists() and os.path.samestat(self._identity, record.stat()))

    def write(self, fit: Fit, splits: Splits, origin: Origin, warnings: list[str], **more: Any) -> Run:
        """`more` joins the record."""
        known, unknown = score_test_sets(fit, splits)
        trusted, audit = (
            splits.train.without(fit.data.set_aside.digests),
            fit.audit or Audit.of(splits, fit.data.features),
        )
        training = {"train": TrainingImages.of(fit.data, trusted), "audit": audit}
        if not self._is_named:
            self.folder = Path("runs", f"{origin.name}-{fit.model.provenance['settings']['guide']['name']}")
        with writing_to(self.folder):
            record = _record(fit, splits, origin, warnings) | more
            scratch = self._write_model_and_results(fit.model, record, known, unknown)
            parts = [*map(_described, splits.parts().values()), _kept(origin.labelled, fit.model)]
            _write_groups(scratch / "splits.npz", dict(enumerate(parts)), compress=True)
            if len(fit.field):
                _write_field(scratch, fit.field, fit.model)
            _write_groups(scratch / "chains.npz", _chains(fit))
            _write_groups(scratch / TRAINING_FILE, {name: vars(x) for name, x in training.items()}, compress=True)
        return Run.open(scratch)

    def write_calibrated(self, earlier: Run, model: FittedModel, changes: dict[str, Any], field: Samples) -> Run:
        """The `earlier` run with `model`'s threshold, which the `field` images set, and `changes` to its record."""
        known, unknown = earlier.results()
        record = earlier.record | {"format": FORMAT, "threshold": model.threshold, "calibration": model.calibration}
        record["heat_scale"] = model.heat_scale
        record.pop("before_and_after", None)
        known, unknown = known.decided_by(model), {name: x.decided_by(model) for name, x in unknown.items()}
        with writing_to(self.folder):
            scratch = self._write_model_and_results(model, record | changes, known, unknown)
            _write_groups(scratch / "splits.npz", dict(enumerate(earlier.saved_splits().values())), compress=True)
            _write_groups(scratch / "chains.npz", earlier.chains())
            if training := earlier.saved_training():
                _write_groups(scratch / TRAINING_FILE, training, compress=True)
            _write_field(scratch, field, model)
        return Run.open(scratch)

    def _write_model_and_results(
        self, model: FittedModel, record: dict[str, Any], known: Results, unknown: dict[str, Results]
    ) -> Path:
        metrics = {"reject_rate": model.reject_rate} | summarise(known, unknown, tuple(record["seen_kinds"]))
        others = {name: x.prediction for name, x in unknown.items()}
        metrics["by_rate"] = by_rate(known.prediction, others, len(model.calibration_scores))
        metrics["left_out"] = record["data"]["test"]["images"] - len(known.truth)
        scratch = self._scratch = self.enter_context(scratch_folder(self.folder))
        write_model(scratch / MODEL_FILE, model)
        write_json(scratch / RECORD_FILE, record)
        write_json(scratch / "metrics.json", metrics | {"forecast": record["forecast"]})
        _write_groups(scratch / "results.npz", dict(enumerate(x.to_arrays() for x in (known, *unknown.values()))))
        return scratch

    def publish(self) -> Path:
        assert self._scratch is not None, "nothing was written"
        if not self._is_named:  # only now, since another fit may have taken the name meanwhile
            self.folder = unused_path(self.folder)
        self._identity = (self._scratch / RECORD_FILE).stat()
        ownership.publish(self._scratch, self.folder, layouts.RUN, force=self._force and self._is_named)
        return self.folder


def _record(fit: Fit, splits: Splits, origin: Origin, warnings: list[str]) -> dict[str, Any]:
    model = fit.model
    return {
        "format": FORMAT,
        "command": origin.command,
        "name": origin.name,
        "about": origin.about,
        "location": asdict(origin.location),
        "classes": model.classes,
        "encoder": model.encoder.name,
        "encoder_revision": model.encoder.revision,
        "score_names": model.network.neck.score_names,
        "score_weights": score_weights(model.network),
        "unknown_sets": list(splits.unknown_tests),
        "seen_kinds": splits.seen_kinds,
        "input_scale": asdict(model.input_scale),
        "threshold": model.threshold,
        "heat_scale": model.heat_scale,
        "warnings": warnings,
        "losses": fit.data.losses | {name: info.losses for name, info in fit.infos.items()},
        "device": model.encoder.device.type,
        **model.provenance,
    }


def _described(images: Samples) -> Arrays:
    columns = {key: getattr(images, key) for key in ("digests", "shapes", "labels", "groups")}
    return columns | {"names": np.array(images.names(), str)}


def _kept(images: Samples, model: FittedModel) -> Arrays:
    """With their pixels, for images that may be gone when a refit needs them."""
    return _described(images) | {"values": images.read(model.encoder.frame)}


def _write_field(scratch: Path, images: Samples, model: FittedModel) -> None:
    """Of many, a random sample that honours the model's rate."""
    assert model.reject_rate is not None
    images = images[np.isin(images.digests, model.seen.calibrated)]
    sample = images[images.random_order[: max(_MAX_FIELD_KEPT, images_needed(model.reject_rate))]]
    _write_groups(scratch / FIELD_FILE, {"field": _kept(sample, model)}, compress=True)


def _chains(fit: Fit) -> dict[str, Arrays]:
    return {
        name: {key: x for key, x in (("traces", info.traces), ("diverging", info.diverging)) if x is not None}
        for name, info in fit.infos.items()
    }


def _write_groups(path: Path, groups: dict[Any, Arrays], *, compress: bool = False) -> None:
    arrays: dict[str, Any] = {f"{name}/{key}": x for name, group in groups.items() for key, x in group.items()}
    (np.savez_compressed if compress else np.savez)(path, **arrays)
