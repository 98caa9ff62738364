"""The default recipe with the dropout guide on every benchmark, beside each baseline on the same features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments import material
from experiments.guides import comparison
from experiments.output import percent, publish, resumable, table
from pyroset.analysis.comparison.baselines import BANK, BASELINES
from pyroset.analysis.comparison.summary import summarise
from pyroset.analysis.comparison.trial import Trial
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import Dataset
from pyroset.data.splits import split
from pyroset.predictive.conformal import DEFAULT_RATE
from pyroset.training.settings import Settings

Rows = dict[str, dict[str, Any]]


def trial(data: Callable[[], Dataset], encoder: str, seed: int) -> list[dict[str, Any]]:
    settings = Settings.of(encoder=encoder, seed=seed, reject_rate=DEFAULT_RATE)
    one = Trial(split(data(), seed, hold_out_test=True), settings, resolve_device("auto"))
    return [one.guide_rows("dropout", settings)[0], *one.baseline_rows()]


def benchmark(name: str, encoder: str, cases: list[Callable[[], Dataset]]) -> list[dict[str, Any]]:
    """Case i has seed i."""
    rows = {seed: resumable(f"{name}-{seed}", partial(trial, data, encoder, seed)) for seed, data in enumerate(cases)}
    return summarise(rows, list(rows[0][0]["unknown"]))


def run() -> dict[str, Rows]:
    digits: list[Callable[[], Dataset]] = [partial(material.digits, known) for known in material.DIGIT_SPLITS]
    eurosat: list[Callable[[], Dataset]] = [partial(material.eurosat, x) for x in material.EUROSAT_UNKNOWNS]
    results = {
        "MNIST 6/4, autoencoder": benchmark("digits", "autoencoder", digits),
        "EuroSAT 7/3, ResNet-18": benchmark("eurosat", material.RESNET, eurosat),
        "No negatives": benchmark("no-negatives", "autoencoder", [material.no_negatives] * 3),
        "MNIST 6/4, supervised": benchmark("supervised", "supervised", digits),
        "Paper's data": comparison(["dropout"])["rows"],
    }
    return {name: {row["name"]: row for row in rows} for name, rows in sorted(results.items(), reverse=True)}


def targets(results: dict[str, Rows]) -> list[list[str]]:
    ours = {name: rows["dropout"] for name, rows in results.items()}

    def row(name: str, title: str, x: dict[str, Any], target: float, at_most: bool = False) -> list[str]:
        met = 100 * x["mean"] <= target if at_most else 100 * x["mean"] >= target
        return [
            f"{name}: {title}",
            str(len(x["values"])),
            percent(x["values"]),
            f"{'≤' if at_most else '≥'} {target:g}",
            "met" if met else "**missed**",
        ]

    rows = []
    for name in ("Paper's data", "No negatives"):
        rows.append(row(name, "closed-set accuracy", ours[name]["values"]["closed_set_accuracy"], 99.2))
        rows.append(row(name, "test digits rejected", ours[name]["values"]["rejected"], 1.3, at_most=True))
        for unknown, target in {"Fashion-MNIST": 99.9, "KMNIST": 99.5, "Omniglot": 95}.items():
            if name == "No negatives":  # within a point of the share caught with negatives
                target = round(100 * ours["Paper's data"]["unknown"][unknown]["rejected"]["mean"] - 1, 2)
            rows.append(row(name, f"{unknown} rejected", ours[name]["unknown"][unknown]["rejected"], target))
    rows.append(row("No negatives", "notMNIST rejected", ours["No negatives"]["unknown"]["notMNIST"]["rejected"], 99))
    for name, target in {
        "MNIST 6/4, autoencoder": 97.5,
        "MNIST 6/4, supervised": 99.3,
        "EuroSAT 7/3, ResNet-18": 90,
    }.items():
        rows.append(row(name, "AUROC", ours[name]["overall"]["auroc"], target))
    return [*rows, row(name, "closed-set accuracy", ours[name]["values"]["closed_set_accuracy"], 94)]


def against_baselines(results: dict[str, Rows]) -> list[list[str]]:
    lines, leads = [], {name: list[float]() for name in BASELINES}
    for benchmark_name, rows in results.items():
        for unknown in rows["dropout"]["unknown"]:
            auroc = {
                name: 100 * rows[name]["unknown"][unknown]["auroc"]["mean"]
                for name in ("dropout", *BASELINES)
                if name in rows
            }
            ours = auroc.pop("dropout")
            for name, value in auroc.items():
                leads[name].append(ours - value)
            seen = " (seen kind)" if (benchmark_name, unknown) == ("Paper's data", "notMNIST") else ""
            others = [f"{auroc[name]:.2f}" if name in auroc else "" for name in BASELINES]
            lines.append(
                [f"{benchmark_name}: {unknown}{seen}", f"**{ours:.2f}**", *others, f"{ours - max(auroc.values()):+.2f}"]
            )
    return [*lines, ["Our mean lead", "", *(f"{np.mean(x):+.2f}" for x in leads.values()), ""]]


def main() -> None:
    results, paper, fitted = run(), material.paper(), material.EUROSAT_FITTED
    splits = [
        [name, ", ".join(f"{100 * x:.2f}" for x in rows["dropout"]["overall"]["auroc"]["values"])]
        for name, rows in results.items()
        if "/" in name
    ]
    sections = [
        f"`--recipe robust --guide dropout` with the same defaults everywhere, at a reject rate of {DEFAULT_RATE:.0%}. Figures are percent: "
        "the mean and standard deviation over seeds from 0, or over the class splits in the order below, where split *i* has seed *i*.",
        f"- **Paper's data:** MNIST as known, with {len(paper.negatives):,} labelled and {len(paper.unlabeled):,} unlabelled notMNIST glyphs.\n"
        "- **No negatives:** MNIST alone.\n"
        f"- **MNIST 6/4:** the known digits are {', '.join(material.DIGIT_SPLITS)}; the other four are unknown.\n"
        f"- **EuroSAT 7/3:** files 1–{fitted} of each class to fit and {fitted + 1}–{material.EUROSAT_LAST} to test. The unknown classes are "
        f"{'; '.join(', '.join(x) for x in material.EUROSAT_UNKNOWNS)}.",
        "## Targets",
        table(["Measure", "Runs", "Result", "Target", ""], targets(results)),
        table(["Benchmark", "AUROC of each split"], splits),
        "## AUROC beside the baselines",
        "The target is never to fall more than 0.5 below the best baseline, and to lead each on average. Softmax and logit "
        f"come from a MAP class head on what our class head reads. The distances use up to {BANK:,} training images.",
        table(["", "Ours", *BASELINES, "Ours − best"], against_baselines(results)),
        material.CREDITS,
    ]
    keep = {
        name: {
            key: {part: row[part] for part in ("values", "unknown")}
            for key, row in rows.items()
            if row["kind"] != "alone"
        }
        for name, rows in results.items()
    }
    for row in (row for rows in keep.values() for row in rows.values()):
        row["values"] = {key: x["values"] for key, x in row["values"].items() if "second" not in key}
        row["unknown"] = {
            name: {key: x["values"] for key, x in measures.items()} for name, measures in row["unknown"].items()
        }
    publish("benchmarks", "Benchmarks of the default recipe", sections, keep)


if __name__ == "__main__":
    main()
