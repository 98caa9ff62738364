"""The report of one run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyroset.base.files import read_json
from pyroset.model.neck import PATCH_SCORE
from pyroset.model.patch_bank import OUTLINED_SHARE, HeatScale
from pyroset.model.scores.base import meanings_of
from pyroset.predictive import calibration, metrics
from pyroset.predictive.prediction import Prediction
from pyroset.report import heat, paper_figures, quality_figures, readiness, training_figures
from pyroset.report.drawing import plot_names, reliability_diagram
from pyroset.report.examples import Counts, Example, ShownSet, of_verdict
from pyroset.report.page import Page
from pyroset.runs.run import Run

# Tables list every unknown set. Figures take the first few, to stay legible, light and quick.
_MAX_OVERLAID, _MAX_STUDIED = 5, 3
_PAPER_ACCURACY = {"known": (0.9116, 0.9116), "Fashion-MNIST": (0.7045, 0.7023)}  # with and without MC dropout


def run_page(folder: Path) -> Page:
    report = _RunReport(Run.open(folder))
    return Page("run.html", report.values(), report.figures())


class _RunReport:
    """What the page's text and its figures share."""

    def __init__(self, run: Run) -> None:
        self.run, self.record, self.chains = run, run.record, run.chains()
        self.classes, self.passes = run.record["classes"], _passes(run.record["settings"])
        (known, unknown), later = run.results(), run.evaluated()
        unknown |= later
        more = metrics.evaluate(known.prediction, known.truth, {name: x.prediction for name, x in later.items()})
        self.metrics = run.metrics | {"unknown": run.metrics["unknown"] | more["unknown"]}
        self.novel = [name for name in unknown if name not in run.record["seen_kinds"]]
        self.seen = [name for name in unknown if name in run.record["seen_kinds"]]
        self.known = ShownSet("Known test images", known, run.record)
        self.unknown = [ShownSet(name, unknown[name], run.record) for name in self.novel + self.seen]
        # What the plots call each class and each unknown set.
        self.class_labels, self.set_labels = plot_names(self.classes, "#"), plot_names(self.novel + self.seen, "set ")
        self.overlaid = self.unknown[:_MAX_OVERLAID]
        self.studies = self.unknown[: min(len(self.novel or self.seen), _MAX_STUDIED)]
        self.confusion = quality_figures.confusion_counts(known, [x.results for x in self.overlaid])
        self.entropies = {"fig4c-known-entropy": paper_figures.known_entropies(known)}
        for n, x in enumerate(self.studies, 1):
            self.entropies[f"fig4a-missed-entropy-{n}"] = paper_figures.missed_entropies(x.results, self.passes)
            self.entropies[f"fig4b-caught-entropy-{n}"] = paper_figures.caught_entropies(x.results)

    def figures(self) -> Iterator[tuple[str, Figure]]:
        known = self.known.results.prediction
        overlaid = {
            f"{label} (seen kind)" if x.name in self.seen else label: x.results.prediction
            for x, label in zip(self.overlaid, self.set_labels, strict=False)
        }
        if overlaid:
            yield "roc", quality_figures.roc(known, overlaid)
        yield "scores", quality_figures.scores(known, overlaid, self.record["threshold"])
        if len(self.classes) > 1:
            yield from self._figures_of_classes(overlaid)
        if losses := {name: values for name, values in self.record["losses"].items() if values}:
            yield "training", training_figures.loss_curves(losses)
        for head, arrays in self.chains.items():
            yield f"{head}-trace", training_figures.trace_plot(arrays["traces"])
            yield f"{head}-rank", training_figures.rank_plot(arrays["traces"])

    def _figures_of_classes(self, overlaid: dict[str, Prediction]) -> Iterator[tuple[str, Figure]]:
        """An empty population has a sentence on the page, and no figure."""
        known, classes = self.known.results, self.class_labels
        for n, x in enumerate(self.studies, 1):
            if x.misses:
                yield f"fig2-missed-classes-{n}", paper_figures.missed_classes(x.results, classes)
            if x.misses and len(x.results.example_pixels):
                yield f"fig3-confident-misses-{n}", paper_figures.worst_misses(x.results, classes)
        for name, populations in self.entropies.items():
            if any(map(len, populations.values())):
                yield name, paper_figures.entropy_histograms(populations)
        if overlaid:
            yield "oscr", quality_figures.oscr(known, overlaid)
        curves = [metrics.reliability(x.probs, known.truth) for x in (known.prediction, known.point)]
        yield "reliability", reliability_diagram(dict(zip(self.passes, curves, strict=True)), 2)
        yield "confusion", quality_figures.confusion(self.confusion, classes, self.set_labels[:_MAX_OVERLAID])

    def values(self) -> dict[str, Any]:
        sets, score_names = [self.known, *self.unknown], self.record["score_names"]
        names = zip(self.class_labels + self.set_labels, self.classes + self.novel + self.seen, strict=True)
        is_papers_data = self.record["name"] == "mnist" and "Fashion-MNIST" in self.novel + self.seen
        verdicts = [x for x in calibration.VERDICTS if x != "ambiguous" or len(self.classes) > 1]
        diagnostics = self.run.folder / "diagnostics" / "diagnostics.json"
        return {
            "record": self.record,
            "metrics": self.metrics,
            "passes": self.passes,
            "sets": sets,
            "novel": self.novel,
            "seen": self.seen,
            "ready": readiness.Readiness.of(
                self.record, self.metrics, self.known.results, {x.name: x.results for x in self.unknown}
            ),
            "bars": readiness,
            "headline_key": metrics.headline_key,
            "forecast": self.record["forecast"] and metrics.forecast_measures(self.record["forecast"]),
            "overlaid": len(self.overlaid),
            "paper": _PAPER_ACCURACY if is_papers_data else {},
            "key": [(label, name) for label, name in names if label != name],
            "studies": self.studies,
            "most_bars": paper_figures.MAX_BARS,
            "entropies": self.entropies,
            "confusions": self.known.confusions(),
            "cut_offs": calibration,
            "examples": {verdict: of_verdict(verdict, sets) for verdict in verdicts},
            "meanings": meanings_of(score_names),
            "heat_galleries": self._heat_galleries() if self.record["heat_scale"] else {},
            "palette": heat.SCALED,
            "outlined_share": OUTLINED_SHARE,
            "reads_patch_score": PATCH_SCORE in score_names,
            "by_class": self._rejections_by_class(),
            "unknowns_by_class": self._unknowns_by_class(),
            "audit": self.run.audit(),
            "heads": list(self.chains),
            "diagnostics": read_json(diagnostics) if diagnostics.is_file() else {"findings": [], "tables": []},
        }

    def _heat_galleries(self) -> dict[str, list[tuple[Example, np.ndarray | None]]]:
        scale, found = HeatScale(*self.record["heat_scale"]), {}
        for x in self.studies:
            found[f"Missed in {x.name}"] = x.with_heat_maps(scale, rejected=False)
            found[f"Rejected in {x.name}"] = x.with_heat_maps(scale, rejected=True)
        found["Known images that are rejected"] = self.known.with_heat_maps(scale, rejected=True)
        found["Known images that are accepted"] = self.known.with_heat_maps(scale, rejected=False)
        return {title: shown for title, shown in found.items() if shown}

    def _rejections_by_class(self) -> list[tuple[str, list[Counts]]]:
        """Among the calibration images, where the run has them, and the test images. The worst come first."""
        parts = self.record["calibration"]["classes"], self.known.by_class()
        rows = [(name, [x.get(name, {"images": 0, "rejected": 0}) for x in parts]) for name in self.classes]
        return sorted(rows, key=lambda row: -_share_rejected(*row[1]))

    def _unknowns_by_class(self) -> list[tuple[str, str, Counts]]:
        """The set, a class within it, and its counts. The least rejected come first."""
        rows = [(x.name, kind, counts) for x in self.unknown if x.has_kinds for kind, counts in x.by_class().items()]
        return sorted(rows, key=lambda row: _share_rejected(row[2]))


def _share_rejected(*counts: Counts) -> float:
    return sum(x["rejected"] for x in counts) / max(1, sum(x["images"] for x in counts))


def _passes(settings: dict[str, Any]) -> tuple[str, str]:
    """What to call the prediction from all draws, and the single pass."""
    guide = settings["guide"]["name"]
    names = {"dropout": ("MC dropout", "No MC dropout"), "ensemble": ("All members", "One member")}
    return names.get(guide, ("As fitted" if guide == "map" else "Posterior draws", "MAP weights"))
