"""Checks of a model's approximate inference, each of which can fail."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroset.analysis.diagnostics import chains, monte_carlo, quality
from pyroset.analysis.diagnostics import reference as nuts_reference
from pyroset.analysis.diagnostics.monte_carlo import Errors, HeadErrors
from pyroset.analysis.evaluation import as_test_sets
from pyroset.analysis.fidelity import require_known_reference
from pyroset.analysis.weights import mean_network
from pyroset.base import arviz_compat, layouts
from pyroset.base.batches import in_batches
from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json, write_json
from pyroset.base.ownership import require_unchanged, updating
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import dataset
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.guides.chains import describe_chains
from pyroset.model.model import Model
from pyroset.model.storage import load
from pyroset.runs.finding import find_samples
from pyroset.runs.results import Results, evenly_spaced_probes
from pyroset.runs.run import Run
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES

FOLDER = "diagnostics"
Diagnosis = dict[str, Any]
"""What diagnostics.json holds."""


def diagnose(run: Run, *, reference: str | None = None, device: str = "auto", data_dir: str | None = None) -> Diagnosis:
    """On the run's test images. It writes RUN/diagnostics.

    Only `reference="nuts"` needs the training data. Its result is kept, and later calls report it again.
    """
    require_known_reference(reference)
    require_unchanged(run.folder, layouts.DIAGNOSTICS)
    saved, model = run.folder / FOLDER / "reference.json", load(run.folder, device=device)
    known, unknown = run.results()
    probes = [model.encoder.on_device(x.probe_features) for x in (known, *unknown.values())]
    if reference:
        measured, infos = nuts_reference.measure(model, run.record["facts"], find_samples(run, data_dir), probes)
        with updating(run.folder, layouts.DIAGNOSTICS, whole=False) as scratch:
            for name, info in infos.items():
                chains.save(scratch / FOLDER / f"{name}_reference.nc", info.traces, info.diverging)  # type: ignore[arg-type]
            write_json(scratch / FOLDER / saved.name, measured)
    with updating(run.folder, layouts.DIAGNOSTICS, whole=False) as scratch:
        numbers = {
            "quality": quality.measure([known, *unknown.values()]),
            "chains": _measure_and_save_chains(scratch / FOLDER, run, model),
            "reference": read_json(saved) if saved.exists() else None,
        }
        result, errors = _with_findings(model, probes, list(unknown), numbers)
        _save_draws(scratch / FOLDER, run, model, errors, [len(x) for x in probes])
        write_json(scratch / FOLDER / "diagnostics.json", result)
    return result


def diagnose_on(model: Model, images: Samples, reference: str | None) -> tuple[Diagnosis, Results]:
    """On labelled `images`, which a reference also takes as its training set. The known ones' results come back too."""
    require_known_reference(reference)
    samples = as_test_sets(model, images, {})
    if not len(known := samples.part("test")):
        raise PyrosetError("there is no image of a known class to diagnose the model on")
    single = replace(model, class_head=mean_network(model.class_head), set_head=mean_network(model.set_head))
    unknown, tested, probes = samples.unknown_tests, [], []
    with seeded(0, model.encoder.device), torch.no_grad():
        for part in (known, *unknown.values()):
            features = model.neck_inputs(part)
            truth = class_indices(part.labels, model.classes) if part is known else np.full(len(part), -1)
            tested.append(Results(model.predict_features(features), truth, single.predict_features(features)))
            probes.append(features[evenly_spaced_probes(len(part))])
    numbers = {"quality": quality.measure(tested), "chains": model.provenance["chains"], "reference": None}
    if reference:
        samples = nuts_reference.splits_as_in_fit(model, dataset(known, negatives=Samples.join(unknown.values())))
        numbers["reference"], _ = nuts_reference.measure(model, model.provenance["facts"], samples, probes)
    return _with_findings(model, probes, list(unknown), numbers)[0], tested[0]


def _with_findings(
    model: Model, probes: list[Tensor], unknown_sets: list[str], numbers: dict[str, Any]
) -> tuple[Diagnosis, dict[str, HeadErrors]]:
    """`probes` are the features of some known images, and then of some of each unknown set."""
    with seeded(0, model.encoder.device):
        inputs = in_batches(model.neck, torch.cat(probes), model.batch_size)
        errors = {name: HeadErrors.of(getattr(model, name), getattr(inputs, name)) for name in HEAD_TITLES}
    heads = {name: _describe_head(model, name, errors[name]) for name in HEAD_TITLES}
    rule, log_probs = model.conformal, torch.from_numpy(errors["class_head"].log_probs.copy())
    threshold: Any = 1e9 if rule.lacks_threshold else rule.threshold  # which no score reaches
    if rule.class_scores is not None:
        support = log_probs if rule.is_of_class_head else in_batches(model.neck.class_support, torch.cat(probes), 256)
        threshold = rule.threshold_for(support.cpu()).numpy()
    joint = Errors.of(errors["class_head"], errors["set_head"], threshold)
    draws = max(model.class_head.draws, model.set_head.draws)
    known, *unknown = (joint.summary(slice(*ends), draws) for ends in pairwise(np.cumsum([0, *map(len, probes)])))
    by_set = {
        "known": known,
        "unknown": dict(zip(unknown_sets, unknown, strict=True)),
        "all": joint.summary(slice(None), draws),
    }
    sections = [
        monte_carlo.describe(by_set, heads),
        quality.describe(numbers["quality"], heads),
        chains.describe(numbers["chains"], heads),
        nuts_reference.describe(numbers["reference"] or {}, heads),
    ]
    described = {
        "tables": [table for section in sections for table in section.tables],
        "findings": [finding for section in sections for finding in section.findings],
    }
    return {"heads": heads, "monte_carlo": by_set} | numbers | described, errors


def _describe_head(model: Model, name: str, errors: HeadErrors) -> dict[str, Any]:
    guide, posterior = model.provenance["settings"][GUIDE_OF[name]]["name"], getattr(model, name)
    return {"guide": guide, "kind": posterior.kind, "draws": posterior.draws, "effective_draws": errors.effective_draws}


def _measure_and_save_chains(folder: Path, run: Run, model: Model) -> dict[str, dict[str, Any]]:
    measured = {}
    for name, saved in run.chains().items():
        if getattr(model, name).widths[-1] > 1:  # with one class, every draw predicts the same
            measured[name] = describe_chains(saved["traces"], saved.get("diverging"))
            chains.save(folder / f"{name}_chains.nc", saved["traces"], saved.get("diverging"))
    return measured


def _save_draws(folder: Path, run: Run, model: Model, errors: dict[str, HeadErrors], sizes: list[int]) -> None:
    sets = ["known", *(f"unknown: {name}" for name in run.record["unknown_sets"])]
    images = np.array([f"{name} #{i}" for name, size in zip(sets, sizes, strict=True) for i in range(size)])
    for name, outcomes in (("class_head", run.record["classes"]), ("set_head", ["known", "unknown"])):
        kind = getattr(model, name).kind
        arviz_compat.write_netcdf(
            folder / f"{name}.nc",
            {"posterior": {"probability": (["image", "outcome"], errors[name].draws)}},
            {"image": images[errors[name].saved_indices].tolist(), "outcome": outcomes},  # ArviZ 1.x reserves "label"
            f"The {HEAD_TITLES[name]}'s draws (kind: {kind}) on the test probes where they disagree most.",
        )
