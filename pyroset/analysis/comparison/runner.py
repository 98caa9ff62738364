"""Run a comparison: every guide and the baselines, on every seed."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from pyroset.analysis.comparison.plan import LEFT_OUT, MIN_CLASSES, Plan, classes_to_leave_out, without_classes
from pyroset.analysis.comparison.record import FORMAT, Record, fidelity_cautions, summarised, write_record
from pyroset.analysis.comparison.summary import CAUGHT_AT, SUBSAMPLED
from pyroset.analysis.comparison.trial import Trial
from pyroset.base import layouts
from pyroset.base.cluster import ordered_map, worker_number
from pyroset.base.devices import resolve_device, worker_device
from pyroset.base.errors import PyrosetError, cause_of
from pyroset.base.files import read_json, write_json
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.base.ownership import is_recorded, require_free, require_unchanged, updating
from pyroset.base.provenance import fingerprint, versions
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean
from pyroset.data.location import Location
from pyroset.data.splits import divide, summary
from pyroset.guides import MAP, NUTS, Laplace
from pyroset.legacy.runs import comparable_plan
from pyroset.training.settings import Settings
from pyroset.training.words import Words

_BASELINES, _FIDELITY = "baselines", "nuts reference"
_PLAN = layouts.PROGRESS.marker
_Cells = list[dict[str, Any]]
"""A cell is what one guide, the baselines or the reference gave on one seed."""


def compare(plan: Plan, command: str, *, force: bool = False, client: Any = None) -> Record:
    """What comparison.json holds. It is written, with comparison.csv, if the plan has a folder."""
    data, location, base = plan.load(), plan.location, next(iter(plan.entries.values()))
    samples = divide(clean(data), plan.seeds[0], hold_out_test=True)  # identifies the data; each trial makes its own
    note("every row is calibrated on the same held-out images, so none cross-fits its threshold as fit may")
    base.recipe.check_negatives(samples.negatives)
    words = base.words.checked(samples.classes)
    plan = replace(plan, entries={name: replace(x, words=words) for name, x in plan.entries.items()})
    base.check_rate(len(samples.part("tuning", "calibration")))
    if plan.folder:
        shared = {key: x for key, x in base.to_json().items() if key not in ("guide", "set_guide", "seed")}
        _claim(plan.folder, {"settings": shared, "first_seed": plan.seeds[0], "data": summary(samples)}, force)
    unknown_sets, left_out = list(samples.unknown_tests), dict[int, list[str]]()
    if not unknown_sets and len(samples.classes) >= MIN_CLASSES:
        note("the data has no unknown test images, so each seed leaves some classes out to serve as those")
        unknown_sets, left_out = [LEFT_OUT], {seed: classes_to_leave_out(samples.classes, seed) for seed in plan.seeds}
    elif not unknown_sets:
        warn("there is no AUROC: the data has no unknown test images, and too few classes to leave one out")

    seen_kinds = (location or Location("")).seen_kinds(samples) if len(samples.negatives) else []
    record: Record = {
        "format": FORMAT,
        "command": command,
        "name": location.name if location else "images",
        "about": location.about if location else "",
        "classes": samples.classes,
        "seeds": list(plan.seeds),
        "unknown_sets": unknown_sets,
        "seen_kinds": seen_kinds,
        "headline_sets": [name for name in unknown_sets if name not in seen_kinds] or unknown_sets,
        "left_out": {str(seed): names for seed, names in left_out.items()},
        "margin": plan.margin,
        "caught_at": base.reject_rate or CAUGHT_AT,
        "bootstrapped": True,
        "has_boxes": samples.train.has_boxes,
        "settings": {name: settings.to_json() for name, settings in plan.entries.items()},
        "versions": versions(),
    }
    record = _with_results(record, dict(zip(plan.seeds, _run_seeds(plan, left_out, client), strict=True)))
    for caution in fidelity_cautions(record):
        warn(caution)
    if plan.folder:
        write_record(plan.folder, record)
    return record


def require_a_guide(record: Record) -> None:
    if not any(row["kind"] == "guide" for row in record["rows"]):
        raise PyrosetError(f"every guide failed, the first because {record['failures'][0]['error']}")


def _with_results(record: Record, by_seed: dict[int, _Cells]) -> Record:
    cells: _Cells = [cell | {"seed": seed} for seed, some in by_seed.items() for cell in some]
    record = record | {
        "failures": [{key: x[key] for key in ("name", "seed", "error")} for x in cells if "error" in x],
        "warnings": [{"name": x["name"], "seed": x["seed"], "message": text} for x in cells for text in x["warnings"]],
        "shared_seconds": {str(seed): some[0]["shared_seconds"] for seed, some in by_seed.items()},
        "encoders": {str(seed): some[0]["encoder"] for seed, some in by_seed.items()},
        "reject_rate": cells[0]["reject_rate"],
        "data": cells[0]["data"],
        "fidelity": next((x["fidelity"] for x in cells if "fidelity" in x), {}),
    }
    return summarised(
        record, {seed: [row for x in some for row in x.get("rows", [])] for seed, some in by_seed.items()}
    )


def _claim(folder: Path, identity: dict[str, Any], force: bool) -> None:
    require_free(folder, True, layouts.PROGRESS)
    for layout in (layouts.COMPARISON, layouts.REPORT):
        require_unchanged(folder, layout)
    if (
        not force
        and (folder / _PLAN).is_file()
        and comparable_plan(read_json(folder / _PLAN)) != comparable_plan(identity)
    ):
        raise PyrosetError(f"{folder} holds a comparison of other data or settings; name a new folder, or use --force")
    # An older release's cells are of other code, so none of them could serve.
    with updating(folder, layouts.PROGRESS, whole=force or not is_recorded(folder, _PLAN)) as scratch:
        write_json(scratch / _PLAN, identity)


def _run_seeds(plan: Plan, left_out: dict[int, list[str]], client: Any) -> Iterator[_Cells]:
    if client is None:
        yield from (_run_seed(plan, left_out, seed, resolve_device(plan.device)) for seed in plan.seeds)
        return
    results = ordered_map(client, partial(_on_worker, plan, left_out), plan.seeds)
    for seed, cells in zip(plan.seeds, results, strict=True):
        note(f"seed {seed} is done")
        yield cells


def _on_worker(plan: Plan, left_out: dict[int, list[str]], seed: int) -> _Cells:
    return _run_seed(plan, left_out, seed, worker_device(plan.device, worker_number()))


def _run_seed(plan: Plan, left_out: dict[int, list[str]], seed: int, device: torch.device) -> _Cells:
    entries = {name: replace(settings, seed=seed) for name, settings in plan.entries.items()}
    base, cells = next(iter(entries.values())), _Cells()

    @cache
    def trial() -> Trial:
        data = without_classes(plan.load(), left_out[seed]) if left_out else plan.load()
        words = Words(base.words.among(data.classes).descriptions)
        return Trial(data, replace(base, words=words), device, plan.module, base.reject_rate)

    def resume_or_run(name: str, behind: dict[str, Any], work: Callable[..., Any], *arguments: Any) -> None:
        """A saved cell serves only if the same code made it, with the same settings `behind` it."""
        path = plan.folder and plan.folder / "progress" / f"seed-{seed}-{name.replace(' ', '-')}.json"
        made_by = {"code": fingerprint(), "device": device.type} | behind
        if path and path.is_file() and "error" not in (cell := read_json(path)) and cell.get("made_by") == made_by:
            note(f"seed {seed}, {name}: done already")
        else:
            note(f"seed {seed}, {name}")
            cell = _run_cell(trial(), name, partial(work, trial(), *arguments)) | {"made_by": made_by}
            if plan.folder and path:
                with updating(plan.folder, layouts.PROGRESS, whole=False) as scratch:
                    write_json(scratch / path.relative_to(plan.folder), cell)
        cells.append(cell)

    with seeded(seed, device):
        for name, settings in entries.items():
            resume_or_run(name, settings.to_json(), Trial.guide_rows, name, settings)
            if matched := _on_same_subsample(settings, cells[-1]["n_examples"]):
                resume_or_run(SUBSAMPLED, matched.to_json(), Trial.guide_rows, SUBSAMPLED, matched)
        point = base.guide.as_guide_of(MAP)  # the baselines' class head trains as the first guide does
        resume_or_run(_BASELINES, replace(base, guide=point, set_guide=point).to_json(), Trial.baseline_rows, point)
        if plan.reference and seed == plan.seeds[0]:
            behind = {"samplers": {head: x.to_json() for head, x in plan.reference.items()}}
            behind["guides"] = {name: x.to_json() for name, x in entries.items()}
            resume_or_run(_FIDELITY, behind, Trial.fidelity, plan.reference, entries)
    return cells


def _run_cell(trial: Trial, name: str, work: Callable[[], Any]) -> dict[str, Any]:
    """`work` gives a list of rows, or else the fidelity."""
    n_examples = max(len(task.labels) for task in trial.data.tasks.values())
    with collect_warnings() as warnings:
        cell: dict[str, Any] = {"name": name, "warnings": warnings, "shared_seconds": trial.shared_seconds}
        cell |= {"n_examples": n_examples, "reject_rate": trial.rate, "data": summary(trial.samples)}
        cell["encoder"] = trial.encoder.name
        try:
            json.dumps(result := work(), allow_nan=False)  # a measure that is not finite is this guide's failure too
            return cell | {"rows" if isinstance(result, list) else "fidelity": result}
        except Exception as error:  # whatever one guide does, the others' results must survive
            cause = cause_of(error)
    warn(f"{name} failed on seed {trial.settings.seed}: {cause}")
    return cell | {"error": cause}


def _on_same_subsample(settings: Settings, n_examples: int) -> Settings | None:
    """If NUTS saw only a subsample, Laplace on the same trunk, prior and subsample."""
    guides = settings.guides.values()
    if (
        not isinstance(settings.guide, NUTS)
        or n_examples <= settings.guide.max_points
        or not all(x.has_normal_prior for x in guides)
    ):
        return None
    first, second = (Laplace().but(**vars(x)) if isinstance(x, NUTS) else x for x in guides)
    return replace(settings, guide=first, set_guide=second)
