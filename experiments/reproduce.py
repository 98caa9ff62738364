"""The paper's experiment over three seeds, and a test of each of its claims."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from experiments import material
from experiments.output import REPORTS, percent, publish, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data import mnist
from pyroset.data.samples import NO_SAMPLES
from pyroset.predictive import metrics
from pyroset.runs.results import Results, confident_misses, score_test_sets
from pyroset.runs.results import measure as measure_sets
from pyroset.training.fitting import Fit, fit_heads, prepare_training_data
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

SEEDS = (0, 1, 2)
FASHION = "Fashion-MNIST"
VARIANTS = {"paper's variant": "map", "fully Bayesian": "dropout"}
CONFIDENT, BARELY = 0.9, 0.5  # a probability; points of accuracy


def _entropy(probs: np.ndarray) -> np.ndarray:
    return -(probs * np.log(np.maximum(probs, 1e-300))).sum(1)


def measure(fit: Fit, draw: bool) -> dict[str, Any]:
    digits, unknown = score_test_sets(fit)
    fashion = unknown[FASHION]
    drawn, single = fashion.prediction, fashion.point
    missed, sure = (drawn.class_index >= 0) & (single.class_index >= 0), drawn.known_probs.max(1) >= CONFIDENT
    wrong = digits.prediction.class_index != digits.truth
    if draw:
        figures(digits, fashion)
    seen_kinds = (mnist.LIKE_NEGATIVES,)
    single_pass = metrics.evaluate(
        digits.point, digits.truth, {name: x.point for name, x in unknown.items()}, seen_kinds
    )
    return measure_sets(fit.model, digits, unknown, seen_kinds, 0) | {
        "point": single_pass,
        "missed": int(missed.sum()),
        "missed_entropy": [float(x.entropy[missed].mean()) if missed.any() else None for x in (drawn, single)],
        "confident_alone": float(sure.mean()),
        "confident_caught": float((drawn.class_index[sure] < 0).mean()),
        "digit_entropy": [float(digits.prediction.entropy[rows].mean()) for rows in (wrong, ~wrong)],
        "error_auroc": metrics.auroc(digits.prediction.entropy[~wrong], digits.prediction.entropy[wrong]),
    }


def one_seed(seed: int, unlabelled: bool) -> dict[str, Any]:
    data = material.paper()
    data = data if unlabelled else data.with_parts(unlabeled=NO_SAMPLES)
    settings = {name: Settings.of("dropout", guide, recipe="paper", seed=seed) for name, guide in VARIANTS.items()}
    start = set_up(data, settings["paper's variant"], resolve_device("auto"), hold_out_test=True)
    splits, training_data = start.samples, prepare_training_data(start, settings["paper's variant"])
    return {
        name: measure(
            fit_heads(training_data, splits, x), unlabelled and seed == SEEDS[0] and name == "paper's variant"
        )
        for name, x in list(settings.items())[: 2 if unlabelled else 1]
    }


def figures(digits: Results, fashion: Results) -> None:
    drawn, single = fashion.prediction, fashion.point
    missed, wrong = drawn.class_index >= 0, digits.prediction.class_index != digits.truth
    both = missed & (single.class_index >= 0)
    panels = {
        "4a. Fashion-MNIST that both miss": {"MC dropout": drawn.entropy[both], "no MC dropout": single.entropy[both]},
        "4b. Fashion-MNIST that is caught": {
            "with the set head": drawn.entropy[~missed],
            "Bayesian network alone": _entropy(drawn.known_probs[~missed]),
        },
        "4c. MNIST test digits": {
            "correct": digits.prediction.entropy[~wrong],
            "wrong": digits.prediction.entropy[wrong],
        },
    }
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    first, *others = figure.subplots(2, 2).flat
    first.bar(range(10), np.bincount(drawn.class_index[missed], minlength=10), color="#0072B2")
    first.set(title="2. Where missed Fashion-MNIST falls", xlabel="predicted digit", ylabel="images", xticks=range(10))
    for axes, (title, groups) in zip(others, panels.items(), strict=True):
        for (name, values), colour in zip(groups.items(), ("#0072B2", "#E69F00"), strict=True):
            weights = np.full(len(values), 100 / max(len(values), 1))
            axes.hist(
                values,
                24,
                range=(0, np.log(11)),
                weights=weights,
                color=colour,
                alpha=0.65,
                label=f"{name} ({len(values):,})",
            )
        axes.set(title=title, xlabel="predictive entropy (nats)", ylabel="% of the group")
        axes.margins(y=0.3)  # room for the legend
        axes.legend(frameon=False, loc="upper center")
    figure.savefig(REPORTS / "reproduction-entropy.png", dpi=110)

    rows = confident_misses(fashion)
    figure = Figure(figsize=(max(len(rows), 3), 2.5), layout="constrained")
    for column, row in zip(figure.subplots(2, max(len(rows), 1), squeeze=False).T, rows, strict=False):
        at = np.searchsorted(fashion.example_indices, row)
        for axes, pixels in zip(column, (fashion.example_pixels, fashion.example_reconstructions), strict=True):
            axes.imshow(pixels[at, ..., 0], cmap="gray")
            axes.axis("off")
        column[0].set_title(f"{drawn.label[row]}: {drawn.confidence[row]:.2f}", fontsize=10)
    figure.savefig(REPORTS / "reproduction-misses.png", dpi=110)


def _interval(differences: list[float], scale: float = 1) -> tuple[str, float, float]:
    low, high = stats.ttest_1samp(scale * np.array(differences), 0).confidence_interval()
    return f"{scale * np.mean(differences):+.2f} (95% interval {low:+.2f} to {high:+.2f})", low, high


def claims(runs: list[dict[str, Any]], without: list[dict[str, Any]]) -> list[list[str]]:
    def verdict(low: float, high: float) -> str:
        return "held" if low > 0 else "**failed**" if high < 0 else "**not shown**"

    accuracy, low, high = _interval([x["known"]["accuracy"] - x["point"]["known"]["accuracy"] for x in runs], 100)
    rows = [
        [
            "1. MC dropout barely changes accuracy",
            f"Change in points: {accuracy}; 'barely' is within {BARELY}",
            verdict(min(low + BARELY, BARELY - high), 1),
        ]
    ]
    text, low, high = _interval([x["missed_entropy"][0] - x["missed_entropy"][1] for x in runs if x["missed"]])
    rows.append(["2. It gives higher entropy on missed unknowns", f"Change in nats: {text}", verdict(low, high)])
    caught = [x["confident_caught"] for x in runs]
    sure = percent((x["confident_alone"] for x in runs), 1)
    text = f"The network alone is at least {CONFIDENT:.0%} sure of {sure}% of Fashion-MNIST; {percent(caught, 1)}% of those are caught"
    rows.append(
        [
            "3. The set head catches most unknowns that the network is sure of",
            text,
            verdict(*_interval([x - 0.5 for x in caught])[1:]),
        ]
    )
    text, low, high = _interval([x["digit_entropy"][0] - x["digit_entropy"][1] for x in runs])
    text = f"Wrong minus correct, in nats: {text}; AUROC {percent((x['error_auroc'] for x in runs), 1)}"
    rows.append(["4. Misclassified digits have high entropy", text, verdict(low, high)])
    gains = {
        key: [a["unknown"][FASHION][key] - b["unknown"][FASHION][key] for a, b in zip(runs, without, strict=True)]
        for key in ("rejected", "auroc")
    }
    text, low, high = _interval(gains["rejected"], 100)
    text = f"Fashion-MNIST rejected, with minus without, in points: {text}; AUROC {_interval(gains['auroc'], 100)[0]}"
    return [*rows, ["5. The unlabelled images help", text, verdict(low, high)]]


def main() -> None:
    seeds = [resumable(f"{seed}", partial(one_seed, seed, True)) for seed in SEEDS]
    runs = {name: [seed[name] for seed in seeds] for name in VARIANTS}
    without = [resumable(f"{seed}-without", partial(one_seed, seed, False))["paper's variant"] for seed in SEEDS]
    runs["paper's variant, no unlabelled images"] = without

    def row(title: str, published: str, *path: str) -> list[str]:
        def find(value: Any) -> float:
            for key in path:
                value = value[key]
            return value

        return [title, published, *(percent(map(find, group)) for group in runs.values())]

    rows = [
        row("MNIST accuracy, MC dropout", "91.16", "known", "accuracy"),
        row("MNIST accuracy, no MC dropout", "91.16", "point", "known", "accuracy"),
        row("Fashion-MNIST rejected, MC dropout", "70.45", "unknown", FASHION, "rejected"),
        row("Fashion-MNIST rejected, no MC dropout", "70.23", "point", "unknown", FASHION, "rejected"),
        row("MNIST ECE", "", "known", "ece"),
    ]
    for name in without[0]["unknown"]:
        title = f"{name} (the negatives' own kind)" if name == "notMNIST" else name
        rows.append(row(f"{title} AUROC", "", "unknown", name, "auroc"))
        rows += [] if name == FASHION else [row(f"{title} rejected", "", "unknown", name, "rejected")]
    sections = [
        "`--recipe paper --guide dropout` on the paper's splits, rejecting by the argmax of Eq. 4 with no tuned "
        "threshold. The paper's variant has a point-estimate set head (`--set-guide map`). Figures are percent: the "
        f"mean and standard deviation over seeds {', '.join(map(str, SEEDS))}.",
        "## Table 1",
        table(["", "Published", *(f"Ours: {name}" for name in runs)], rows),
        "## The paper's claims",
        "On the paper's variant, with intervals paired over seeds.",
        table(["Claim", "Test", "Result"], claims(runs["paper's variant"], without)).replace("---:", "---"),
        "## Figures 2 to 4",
        f"The paper's variant, seed {SEEDS[0]}. [Fig. 1](animals.md) is an experiment of its own.",
        "![Missed unknowns by predicted digit, and three entropy histograms](reproduction-entropy.png)",
        "Fig. 3: each digit's most confident miss with its probability, above the autoencoder's reconstruction.",
        "![Fashion-MNIST images taken for digits, and their reconstructions](reproduction-misses.png)",
        material.CREDITS,
    ]
    publish("reproduction", "The paper, reproduced", sections, runs)


if __name__ == "__main__":
    main()
