"""Checks of a run's approximate inference, each of which can fail."""

from itertools import pairwise
from typing import Any

import numpy as np

from pyroset.analysis.diagnostics import chains, monte_carlo, quality
from pyroset.analysis.diagnostics import reference as nuts_reference
from pyroset.analysis.diagnostics.monte_carlo import Errors, HeadErrors
from pyroset.base import arviz_compat
from pyroset.base.batches import in_batches
from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json, write_json
from pyroset.base.torch_state import seeded
from pyroset.model.network import Network
from pyroset.model.storage import read_model
from pyroset.runs.run import Run
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES

FOLDER = "diagnostics"


def diagnose(
    run: Run, *, reference: str | None = None, device: str = "auto", data_dir: str | None = None
) -> dict[str, Any]:
    """Write RUN/diagnostics, and return what its diagnostics.json holds.

    Only `reference="nuts"` needs the training data. Its result is kept, and later calls report it again.
    """
    if reference not in (None, "nuts"):
        raise PyrosetError(f"the reference must be nuts; got {reference!r}")
    folder, network = run.folder / FOLDER, read_model(run.folder, device).network
    known, unknown = run.results()
    probes = [x.probe_features for x in (known, *unknown.values())]
    sizes = [len(x) for x in probes]
    with seeded(0, network.encoder.device):
        features = network.encoder.on_device(np.concatenate(probes))
        if reference:
            measured = nuts_reference.measure(run, network.encoder, features, data_dir, folder)
            write_json(folder / "reference.json", measured)
        inputs = in_batches(network.neck, features, network.batch_size)
        errors = {name: HeadErrors.of(getattr(network, name), getattr(inputs, name)) for name in HEAD_TITLES}
    _save_draws(run, network, errors, sizes)

    heads = {name: _describe_head(run, network, name, errors[name]) for name in HEAD_TITLES}
    result: dict[str, Any] = {
        "heads": heads,
        "monte_carlo": _monte_carlo_errors(run, network, errors, sizes),
        "quality": quality.measure(known, unknown),
        "chains": _measure_and_save_chains(run, network),
        "reference": read_json(folder / "reference.json") if (folder / "reference.json").exists() else None,
    }
    sections = [
        monte_carlo.describe(result["monte_carlo"], heads),
        quality.describe(result["quality"], heads),
        chains.describe(result["chains"], heads),
        nuts_reference.describe(result["reference"] or {}, heads),
    ]
    result["tables"] = [table for section in sections for table in section.tables]
    result["findings"] = [finding for section in sections for finding in section.findings]
    write_json(folder / "diagnostics.json", result)
    return result


def _describe_head(run: Run, network: Network, name: str, errors: HeadErrors) -> dict[str, Any]:
    guide, posterior = run.record["settings"][GUIDE_OF[name]]["name"], getattr(network, name)
    return {"guide": guide, "kind": posterior.kind, "draws": posterior.draws, "effective_draws": errors.effective_draws}


def _monte_carlo_errors(run: Run, network: Network, errors: dict[str, HeadErrors], sizes: list[int]) -> dict[str, Any]:
    """`sizes` counts the probes of the known test images, and then of each unknown set."""
    joint = Errors.of(errors["class_head"], errors["set_head"], run.record["threshold"])
    draws = max(network.class_head.draws, network.set_head.draws)
    known, *unknown = (joint.summary(slice(*ends), draws) for ends in pairwise(np.cumsum([0, *sizes])))
    by_name = dict(zip(run.record["unknown_sets"], unknown, strict=True))
    return {"known": known, "unknown": by_name, "all": joint.summary(slice(None), draws)}


def _measure_and_save_chains(run: Run, network: Network) -> dict[str, dict[str, Any]]:
    measured = {}
    for name, saved in run.chains().items():
        if getattr(network, name).widths[-1] > 1:  # with one class, every draw predicts the same
            measured[name] = chains.measure(saved["traces"], saved.get("diverging"))
            chains.save(run.folder / FOLDER / f"{name}_chains.nc", saved["traces"], saved.get("diverging"))
    return measured


def _save_draws(run: Run, network: Network, errors: dict[str, HeadErrors], sizes: list[int]) -> None:
    sets = ["known", *(f"unknown: {name}" for name in run.record["unknown_sets"])]
    images = np.array([f"{name} #{i}" for name, size in zip(sets, sizes, strict=True) for i in range(size)])
    for name, outcomes in (("class_head", run.record["classes"]), ("set_head", ["known", "unknown"])):
        kind = getattr(network, name).kind
        arviz_compat.write_netcdf(
            run.folder / FOLDER / f"{name}.nc",
            {"posterior": {"probability": (["image", "outcome"], errors[name].draws)}},
            {"image": images[errors[name].saved_indices].tolist(), "outcome": outcomes},  # ArviZ 1.x reserves "label"
            f"The {HEAD_TITLES[name]}'s draws (kind: {kind}) on the test probes where they disagree most.",
        )
