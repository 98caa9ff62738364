"""Writing a run's folder, whole or not at all."""

import math
import os
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyroset.base import layouts, ownership
from pyroset.base.files import scratch_folder, unused_path, write_json, writing_to
from pyroset.data.location import Location
from pyroset.data.samples import Samples
from pyroset.labelling.audit import Audit
from pyroset.model.model import Model
from pyroset.model.storage import FORMAT, MODEL_FILE, write_model
from pyroset.predictive.metrics import evaluate
from pyroset.predictive.posterior import PoolMaximum, SoftMaximum
from pyroset.runs.results import Results, measure, score_test_sets
from pyroset.runs.run import RECORD_FILE, SAMPLES_FILE, TRAINING_FILE, Run
from pyroset.runs.training_images import TrainingImages
from pyroset.training.fitting import Fit

_MAX_FIELD_KEPT = 2000  # twice what the least default rate wants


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
        ownership.require_free(self.folder, force, layouts.RUN)

    @property
    def is_published(self) -> bool:
        """Asks the disk, so it is right wherever an interrupt fell."""
        record = self.folder / RECORD_FILE
        return bool(self._identity and record.exists() and os.path.samestat(self._identity, record.stat()))

    def write(self, fit: Fit, audit: Audit, location: Location, record: dict[str, Any]) -> Run:
        """`record` joins what the fit itself has to say."""
        model, (known, unknown) = fit.model, score_test_sets(fit)
        training = {"train": vars(TrainingImages.of(fit.data)), "audit": vars(audit)}
        chains = {name: {"traces": x.traces, "diverging": x.diverging} for name, x in fit.infos.items()}
        if not self._is_named:
            self.folder = Path("runs", f"{location.name}-{model.provenance['settings']['guide']['name']}")
        record = _record(fit, location) | {"suspects": audit.n_suspects} | record
        return self._write(model, record, fit.samples, known, unknown, _flattened(chains), _flattened(training))

    def write_calibrated(self, earlier: Run, model: Model, field: Samples, record: dict[str, Any]) -> Run:
        """The `earlier` run with `model`'s threshold, which the `field` images set, and more in its `record`."""
        known, unknown = earlier.results()
        unknown = {name: x.decided_by(model) for name, x in unknown.items()}
        record = earlier.record | {"calibration": model.calibration} | earlier.bequest() | record
        kept = earlier.arrays("chains.npz"), earlier.arrays(TRAINING_FILE)
        return self._write(
            model, record, earlier.samples.with_parts(field=field), known.decided_by(model), unknown, *kept
        )

    def _write(
        self,
        model: Model,
        record: dict[str, Any],
        samples: Samples,
        known: Results,
        unknown: dict[str, Results],
        chains: dict[str, Any],
        training: dict[str, Any],
    ) -> Run:
        record = record | {"format": FORMAT, "threshold": model.conformal.threshold, "heat_scale": model.heat_scale}
        seen_kinds, left_out = tuple(record["seen_kinds"]), int(samples.is_in("test").sum()) - len(known.truth)
        point = evaluate(known.point, known.truth, {name: x.point for name, x in unknown.items()}, seen_kinds)
        if len(field := samples.part("field")):  # of many, a random sample that honours the model's rate
            count = max(_MAX_FIELD_KEPT, math.ceil(len(field) / model.conformal.rank) * 2)
            samples = samples.with_parts(field=field[field.random_order[:count]])
        table: dict[str, Any] = samples.to_arrays(model.encoder.frame, kept=samples.is_picked | samples.is_in("field"))
        with writing_to(self.folder):
            scratch = self._scratch = self.enter_context(scratch_folder(self.folder))
            write_model(scratch / MODEL_FILE, model)
            write_json(scratch / RECORD_FILE, record)
            write_json(
                scratch / "metrics.json", measure(model, known, unknown, seen_kinds, left_out) | {"point": point}
            )
            np.savez(
                scratch / "results.npz",
                **_flattened(dict(enumerate(x.to_arrays() for x in (known, *unknown.values())))),
            )
            np.savez(scratch / "chains.npz", **chains)
            np.savez_compressed(scratch / SAMPLES_FILE, **table)
            if training:
                np.savez_compressed(scratch / TRAINING_FILE, **training)
        return Run.open(scratch)

    def publish(self) -> Path:
        assert self._scratch is not None, "nothing was written"
        if not self._is_named:  # only now, since another fit may have taken the name meanwhile
            self.folder = unused_path(self.folder)
        self._identity = (self._scratch / RECORD_FILE).stat()
        ownership.publish(self._scratch, self.folder, layouts.RUN, force=self._force and self._is_named)
        return self.folder


def _record(fit: Fit, location: Location) -> dict[str, Any]:
    model = fit.model
    return {
        "format": FORMAT,
        "name": location.name,
        "about": location.about,
        "location": asdict(location),
        "classes": model.classes,
        "encoder": model.encoder.name,
        "encoder_revision": model.encoder.revision,
        "ambiguous_below": model.conformal.ambiguous_below,
        "score_names": model.neck.score_names,
        "score_weights": _score_weights(model),
        "unknown_sets": list(fit.samples.unknown_tests),
        "seen_kinds": location.seen_kinds(fit.samples) if len(fit.samples.negatives) else [],
        "input_scale": asdict(model.input_scale),
        "losses": fit.data.losses | {name: info.losses for name, info in fit.infos.items()},
        "device": model.encoder.device.type,
        **model.provenance,
    }


def _score_weights(model: Model) -> list[dict[str, Any]] | None:
    """For each score, its weight's `mean`, `low` and `high` over the draws, and its mean `slope`.

    A pool's score has `pool_bias` and `gain` too. None for a set head that has no such weights.
    """
    if not isinstance(layer := model.set_head.layers[0], SoftMaximum):
        return None
    weights = layer.log_weight.cpu().exp()
    low, high = weights.quantile(torch.tensor([0.05, 0.95]), 0)
    columns = {"mean": weights.mean(0), "low": low, "high": high, "slope": layer.slope.cpu().mean(0)}
    rows = [{key: column[index].item() for key, column in columns.items()} for index in range(weights.shape[1])]
    if isinstance(layer, PoolMaximum):
        rows[-1] |= {"pool_bias": layer.pool_bias.mean().item(), "gain": layer.gain.mean().item()}
    return rows


def _flattened(groups: dict[Any, Any]) -> dict[str, Any]:
    """For `arrays_under`."""
    return {f"{name}/{key}": x for name, group in groups.items() for key, x in group.items() if x is not None}
