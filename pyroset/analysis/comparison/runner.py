"""Run a comparison. Each guide's rows are saved as soon as they exist, so an interrupted one resumes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from pyroset.analysis.comparison.summary import summarise, write_csv
from pyroset.analysis.comparison.trial import Trial, map_like
from pyroset.base.cluster import ordered_map, worker_number
from pyroset.base.devices import resolve_device, worker_device
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import read_json, write_json
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.base.provenance import fingerprint, versions
from pyroset.base.torch_state import seeded
from pyroset.data.location import Location
from pyroset.data.splits import split
from pyroset.guides import NUTS, Laplace
from pyroset.guides.base import GUIDES, as_guide
from pyroset.predictive.conformal import check_rate
from pyroset.runs.writing import require_free
from pyroset.training.settings import Settings, option_keys

FORMAT = 1
DEFAULT_GUIDES = ("dropout", "meanfield", "laplace", "sgld", "ensemble", "map")
_BASELINES, _SUBSAMPLED, _PLAN = "baselines", "laplace on nuts subsample", "progress/plan.json"
_Cells = dict[str, dict[str, Any]]
"""By name. A cell is what one guide, or the baselines, gave on one seed."""


@dataclass(frozen=True)
class Plan:
    location: Location
    entries: dict[str, Settings]
    """By row name. They differ in their guides alone."""
    seeds: tuple[int, ...]
    folder: Path
    device: str = "auto"


def entries_for(guides: list[str], options: list[str], **shared: Any) -> dict[str, Settings]:
    """`guide.KEY` goes to every guide that has the setting, and `sgld.KEY`, say, to that guide alone."""
    entries, used = {}, set()
    for name in guides:
        own, heads = [], {"guide": as_guide(name), "set_guide": as_guide(shared.get("set_guide") or name)}
        for option in sorted(options, key=lambda x: x.partition(".")[0] in GUIDES):  # a guide's own wins
            owner, _, rest = option.partition(".")
            key = rest.partition("=")[0].strip()
            if owner in GUIDES and owner != name:
                continue
            if owner in heads and key not in option_keys(heads[owner]):
                continue
            own.append(f"guide.{rest}" if owner == name else option)
            used.add(option)
        entries[name] = Settings.of(name, options=own, **shared)
    if unused := [option for option in options if option not in used]:
        raise PyrosetError(f"option {unused[0]!r} is not a setting of any guide in the comparison")
    return entries


def compare(plan: Plan, command: str, *, force: bool = False, client: Any = None) -> dict[str, Any]:
    """Write comparison.json and comparison.csv into the plan's folder, and return the former."""
    data, base = plan.location.load(), next(iter(plan.entries.values()))
    splits = split(data, plan.seeds[0], hold_out_test=True)  # identifies the data; each trial makes its own
    note("every row is calibrated on the same held-out images, so none cross-fits its threshold as fit may")
    base.recipe.check_negatives(splits.negatives)
    if base.reject_rate is not None:
        check_rate(base.reject_rate, len(splits.tuning) + len(splits.calibration))
    shared = {key: x for key, x in base.to_json().items() if key not in ("guide", "set_guide", "seed")}
    _claim(plan.folder, {"settings": shared, "first_seed": plan.seeds[0], "data": splits.summary()}, force)

    by_seed: dict[int, list[dict[str, Any]]] = {}
    record: dict[str, Any] = {"failures": [], "warnings": [], "shared_seconds": {}}
    for seed, cells in zip(plan.seeds, _run_seeds(plan, client), strict=True):
        for name, cell in cells.items():
            by_seed.setdefault(seed, []).extend(cell.get("rows", []))
            record["warnings"] += [{"name": name, "seed": seed, "message": text} for text in cell["warnings"]]
            record.setdefault("reject_rate", cell["reject_rate"])
            record.setdefault("data", cell["data"])
            record["shared_seconds"].setdefault(str(seed), cell["shared_seconds"])
            if "error" in cell:
                record["failures"].append({"name": name, "seed": seed, "error": cell["error"]})
    headline = [name for name in splits.unknown_tests if name not in splits.seen_kinds] or list(splits.unknown_tests)
    record = {
        "format": FORMAT,
        "command": command,
        "name": data.name,
        "about": data.about,
        "classes": splits.classes,
        "seeds": list(plan.seeds),
        "unknown_sets": list(splits.unknown_tests),
        "seen_kinds": list(splits.seen_kinds),
        "headline_sets": headline,
        "settings": {name: settings.to_json() for name, settings in plan.entries.items()},
        "versions": versions(),
        **record,
        "rows": summarise(by_seed, headline),
    }
    write_json(plan.folder / "comparison.json", record)
    write_csv(plan.folder / "comparison.csv", record["rows"])
    return record


def _claim(folder: Path, identity: dict[str, Any], force: bool) -> None:
    require_free(folder, True, _PLAN)
    if force:
        for cell in folder.glob("progress/seed-*.json"):
            cell.unlink()
    elif (folder / _PLAN).is_file() and _comparable(read_json(folder / _PLAN)) != _comparable(identity):
        raise PyrosetError(f"{folder} holds a comparison of other data or settings; name a new folder, or use --force")
    write_json(folder / _PLAN, identity)


def _comparable(identity: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 wrote encoder.size as 32 where none was given."""
    settings = identity["settings"]
    encoder = settings["encoder"] | {"size": settings["encoder"]["size"] or 32}
    return identity | {"settings": settings | {"encoder": encoder}}


def _run_seeds(plan: Plan, client: Any) -> Iterator[_Cells]:
    if client is None:
        yield from (_run_seed(plan, seed, resolve_device(plan.device)) for seed in plan.seeds)
        return
    for seed, cells in zip(plan.seeds, ordered_map(client, partial(_on_worker, plan), plan.seeds), strict=True):
        note(f"seed {seed} is done")
        yield cells


def _on_worker(plan: Plan, seed: int) -> _Cells:
    return _run_seed(plan, seed, worker_device(plan.device, worker_number()))


def _run_seed(plan: Plan, seed: int, device: torch.device) -> _Cells:
    """A cell for each guide and one for the baselines."""
    entries = {name: replace(settings, seed=seed) for name, settings in plan.entries.items()}
    base, cells = next(iter(entries.values())), {}

    @cache
    def trial() -> Trial:
        return Trial(plan.location.load(), base, device)

    def resume_or_run(name: str, settings: Settings | None) -> dict[str, Any]:
        """A saved cell serves only if the same code and settings made it."""
        path = plan.folder / "progress" / f"seed-{seed}-{name.replace(' ', '-')}.json"
        made_by = {"code": fingerprint(), "device": device.type} | _settings_behind(settings, base)
        if path.is_file() and "rows" in (cell := read_json(path)) and cell.get("made_by") == made_by:
            note(f"seed {seed}, {name}: done already")
            return cell
        note(f"seed {seed}, {name}")
        write_json(path, cell := _run_cell(trial(), name, settings) | {"made_by": made_by})
        return cell

    with seeded(seed, device):
        for name, settings in entries.items():
            cells[name] = resume_or_run(name, settings)
            if matched := _on_same_subsample(settings, cells[name]["n_examples"]):
                cells[_SUBSAMPLED] = resume_or_run(_SUBSAMPLED, matched)
        cells[_BASELINES] = resume_or_run(_BASELINES, None)
    return cells


def _settings_behind(settings: Settings | None, base: Settings) -> dict[str, Any]:
    """Of a guide's cell, or with no `settings`, of the baselines, whose MAP head trains as the first guide does."""
    if settings is None:
        guide = map_like(base.guide)
        settings = replace(base, guide=guide, set_guide=guide)
    return settings.to_json()


def _run_cell(trial: Trial, name: str, settings: Settings | None) -> dict[str, Any]:
    n_examples = max(len(task.labels) for task in (trial.data.class_task, trial.data.set_task))
    with collect_warnings() as warnings:
        cell: dict[str, Any] = {"warnings": warnings, "shared_seconds": trial.shared_seconds, "n_examples": n_examples}
        cell |= {"reject_rate": trial.rate, "data": trial.splits.summary()}
        try:
            results = trial.guide_rows(name, settings) if settings else trial.baseline_rows()
            json.dumps(results, allow_nan=False)  # a measure that is not finite is this guide's failure too
            return cell | {"rows": results}
        except Exception as error:  # whatever one guide does, the others' results must survive
            cause = first_line(error)
    warn(f"{name} failed on seed {trial.settings.seed}: {cause}")
    return cell | {"error": cause}


def _on_same_subsample(settings: Settings, n_examples: int) -> Settings | None:
    """If NUTS saw only a subsample, Laplace on the same trunk, prior and subsample."""
    if not isinstance(settings.guide, NUTS) or n_examples <= settings.guide.max_points:
        return None
    first, second = (
        Laplace(**{key: getattr(guide, key) for key in option_keys(Laplace())}) if isinstance(guide, NUTS) else guide
        for guide in (settings.guide, settings.set_guide)
    )
    return replace(settings, guide=first, set_guide=second)
