"""The report of one run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyroset.base.files import read_json
from pyroset.model.novelty import SIGNS
from pyroset.predictive import metrics
from pyroset.predictive import prediction as predictive
from pyroset.report import examples, paper_figures, quality_figures, training_figures
from pyroset.report.drawing import plot_names, reliability_diagram
from pyroset.report.page import Page
from pyroset.runs.results import Results, confident_misses
from pyroset.runs.run import Run

# Tables list every unknown set. Figures take the first few, to stay legible, light and quick.
_MOST_OVERLAID, _MOST_STUDIED = 5, 3
_MOST_CONFUSIONS = 8
_PAPER_ACCURACY = {"known": (0.9116, 0.9116), "Fashion-MNIST": (0.7045, 0.7023)}  # with and without MC dropout


@dataclass(frozen=True, eq=False)
class _Study:
    """One unknown set's Fig. 2, 3, 4a and 4b."""

    name: str
    number: int
    results: Results
    misses: list[examples.Example]
    missed: paper_figures.Populations
    caught: paper_figures.Populations


def run_page(folder: Path) -> Page:
    run = Run.open(folder)
    record, (known, unknown) = run.record, run.results()
    classes, signs, passes = record["classes"], record["evidence"], _passes(record["settings"])
    novel = [name for name in unknown if name not in record["seen_kinds"]]
    seen = [name for name in unknown if name in record["seen_kinds"]]
    class_labels = plot_names(classes, "#")
    set_labels = dict(zip(novel + seen, plot_names(novel + seen, "set "), strict=True))
    overlaid = {set_labels[name] + " (seen kind)" * (name in seen): unknown[name] for name in novel + seen}
    overlaid = dict(list(overlaid.items())[:_MOST_OVERLAID])
    studies = [
        _Study(
            name,
            number,
            results := unknown[name],
            [examples.example(results, row, name, classes, signs) for row in confident_misses(results.prediction)],
            paper_figures.missed_entropies(results, passes),
            paper_figures.caught_entropies(results),
        )
        for number, name in enumerate((novel or seen)[:_MOST_STUDIED], 1)
    ]
    counts = quality_figures.confusion_counts(known, list(overlaid.values()))
    entropies, chains = paper_figures.known_entropies(known), run.chains()

    def figures() -> Iterator[tuple[str, Figure]]:
        for study in studies:
            yield from _study_figures(study, class_labels)
        yield "fig4c-known-entropy", paper_figures.entropy_histograms(entropies)
        if overlaid:
            yield "roc", quality_figures.roc(known, overlaid)
            yield "oscr", quality_figures.oscr(known, overlaid)
        yield "scores", quality_figures.scores(known, overlaid, record["threshold"])
        curves = [metrics.reliability(x.probs, known.truth) for x in (known.prediction, known.point)]
        yield "reliability", reliability_diagram(dict(zip(passes, curves, strict=True)), 2)
        yield "confusion", quality_figures.confusion(counts, class_labels, list(set_labels.values())[: len(overlaid)])
        if losses := {name: values for name, values in record["losses"].items() if values}:
            yield "training", training_figures.loss_curves(losses)
        for head, arrays in chains.items():
            yield f"{head}-trace", training_figures.trace_plot(arrays["traces"])
            yield f"{head}-rank", training_figures.rank_plot(arrays["traces"])

    sets = [("Known test images", known), *((name, unknown[name]) for name in novel + seen)]
    path = folder / "diagnostics" / "diagnostics.json"
    values = {
        "record": record,
        "metrics": run.metrics,
        "passes": passes,
        "novel": novel,
        "seen": seen,
        "overlaid": len(overlaid),
        "paper": _PAPER_ACCURACY if record["name"] == "mnist" and "Fashion-MNIST" in unknown else {},
        "key": [
            x
            for x in [*zip(class_labels, classes, strict=True), *((v, k) for k, v in set_labels.items())]
            if x[0] != x[1]
        ],
        "studies": studies,
        "most_bars": paper_figures.MOST_BARS,
        "entropies": entropies,
        "confusions": _commonest_confusions(counts, classes),
        "predictive": predictive,
        "examples": {verdict: examples.of_verdict(verdict, sets, classes, signs) for verdict in predictive.VERDICTS},
        "verdicts": [(name, [int((x.prediction.verdict == v).sum()) for v in predictive.VERDICTS]) for name, x in sets],
        "signs": [(name, examples.rejections_by_sign(x)) for name, x in sets] if signs else [],
        "meanings": {name: SIGNS[name] for name in signs if name in SIGNS},
        "heads": list(chains),
        "diagnostics": read_json(path) if path.is_file() else {"findings": [], "tables": []},
    }
    return Page("run.html", values, figures())


def _passes(settings: dict[str, Any]) -> tuple[str, str]:
    """What to call the prediction from all draws, and the single pass."""
    guide = settings["guide"]["name"]
    names = {"dropout": ("MC dropout", "No MC dropout"), "ensemble": ("All members", "One member")}
    return names.get(guide, ("As fitted" if guide == "map" else "Posterior draws", "MAP weights"))


def _study_figures(study: _Study, classes: list[str]) -> Iterator[tuple[str, Figure]]:
    """An empty population has a sentence on the page, and no figure."""
    if study.misses:
        yield f"fig2-missed-classes-{study.number}", paper_figures.missed_classes(study.results, classes)
        if len(study.results.example_pixels):
            yield f"fig3-confident-misses-{study.number}", paper_figures.worst_misses(study.results, classes)
    for name, populations in (("fig4a-missed-entropy", study.missed), ("fig4b-caught-entropy", study.caught)):
        if any(map(len, populations.values())):
            yield f"{name}-{study.number}", paper_figures.entropy_histograms(populations)


def _commonest_confusions(counts: np.ndarray, classes: list[str]) -> list[tuple[str, str, int, float]]:
    """The true class, the label given, how often, and the share of that class."""
    totals, wrong = counts.sum(1), counts[: len(classes)].copy()
    np.fill_diagonal(wrong, 0)
    cells = zip(*np.unravel_index(np.argsort(-wrong, None, "stable")[:_MOST_CONFUSIONS], wrong.shape), strict=True)
    return [
        (classes[i], [*classes, "unknown"][j], wrong[i, j], wrong[i, j] / totals[i]) for i, j in cells if wrong[i, j]
    ]
