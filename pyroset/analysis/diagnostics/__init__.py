"""Checks of a run's approximate inference, each of which can fail."""

from typing import Any

import numpy as np
import torch

from pyroset.analysis.diagnostics import chains, monte_carlo, quality
from pyroset.analysis.diagnostics import reference as nuts_reference
from pyroset.analysis.diagnostics.monte_carlo import Errors, HeadErrors
from pyroset.analysis.diagnostics.section import GUIDE_OF, HEADS
from pyroset.base import arviz_compat
from pyroset.base.devices import reproducible
from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json, write_json
from pyroset.model.classifier import load
from pyroset.model.network import Network
from pyroset.runs.run import Run

FOLDER = "diagnostics"


def diagnose(
    run: Run, *, reference: str | None = None, device: str = "auto", data_dir: str | None = None
) -> dict[str, Any]:
    """Write RUN/diagnostics, and return what its diagnostics.json holds.

    Only `reference="nuts"` needs the training data. Its result is kept, and later calls report it again.
    """
    if reference not in (None, "nuts"):
        raise PyrosetError(f"the reference must be nuts; got {reference!r}")
    folder, network = run.folder / FOLDER, load(run.folder, device=device)._network
    known, unknown = run.results()
    probes = [x.probe_features for x in (known, *unknown.values())]
    features = network.encoder.on_device(np.concatenate(probes))
    if reference:
        write_json(folder / "reference.json", nuts_reference.measure(run, network, features, data_dir, folder))

    heads, errors = _heads(run, network, features, [len(x) for x in probes])
    draws, ends = max(head["draws"] for head in heads.values()), np.cumsum([len(x) for x in probes])
    by_set = [errors.summary(slice(end - len(x), end), draws) for x, end in zip(probes, ends, strict=True)]
    result: dict[str, Any] = {
        "heads": heads,
        "monte_carlo": {
            "known": by_set[0],
            "unknown": dict(zip(unknown, by_set[1:], strict=True)),
            "all": errors.summary(slice(None), draws),
        },
        "quality": quality.measure(known, unknown),
        "chains": {},
        "reference": read_json(folder / "reference.json") if (folder / "reference.json").exists() else None,
    }
    for name, saved in run.chains().items():
        if getattr(network, name).widths[-1] > 1:  # with one class, every draw predicts the same
            result["chains"][name] = chains.measure(saved["traces"], saved.get("diverging"))
            chains.save(folder / f"{name}_chains.nc", saved["traces"], saved.get("diverging"))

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


@torch.no_grad()
def _heads(
    run: Run, network: Network, features: torch.Tensor, sizes: list[int]
) -> tuple[dict[str, dict[str, Any]], Errors]:
    """What each head is, and their joint errors on the probes. Each head's draws are saved on the way."""
    with reproducible(features.device):
        class_inputs, set_inputs, _ = network.head_inputs(features)
        known, membership = HeadErrors.of(network.class_head, class_inputs), HeadErrors.of(network.set_head, set_inputs)
    sets = ["known", *(f"unknown: {name}" for name in run.record["unknown_sets"])]
    images = np.array([f"{name} #{i}" for name, size in zip(sets, sizes, strict=True) for i in range(size)])
    heads = {}
    outputs = {"class_head": (known, run.record["classes"]), "set_head": (membership, ["known", "unknown"])}
    for name, (errors, labels) in outputs.items():
        posterior = getattr(network, name)
        heads[name] = {
            "guide": run.record["settings"][GUIDE_OF[name]]["name"],
            "kind": posterior.kind,
            "draws": posterior.draws,
            "effective_draws": errors.effective_draws,
        }
        arviz_compat.write_netcdf(
            run.folder / FOLDER / f"{name}.nc",
            {"posterior": {"probability": (["image", "outcome"], errors.draws)}},
            {"image": images[errors.rows].tolist(), "outcome": labels},  # ArviZ 1.x keeps "label" for itself
            f"The {HEADS[name]}'s draws (kind: {posterior.kind}) on the test probes where they disagree most.",
        )
    return heads, Errors.of(known, membership, run.record["threshold"])
