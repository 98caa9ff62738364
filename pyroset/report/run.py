"""The report of one run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyroset.analysis.explanation import meaning_of
from pyroset.base.files import read_json
from pyroset.data.groups import by_value
from pyroset.model.novelty import PATCH_SCORE, view_and_kind
from pyroset.model.patch_bank import OUTLINED_SHARE, HeatScale
from pyroset.predictive import decision, metrics
from pyroset.report import examples, heat, paper_figures, quality_figures, training_figures
from pyroset.report.drawing import plot_names, reliability_diagram
from pyroset.report.page import Page
from pyroset.runs.results import Results, confident_misses
from pyroset.runs.run import Run

# Tables list every unknown set. Figures take the first few, to stay legible, light and quick.
_MAX_OVERLAID, _MAX_STUDIED = 5, 3
_MAX_CONFUSIONS = 8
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
    report = _RunReport(Run.open(folder))
    return Page("run.html", report.values(), report.figures())


class _RunReport:
    """What the page's text and its figures share."""

    def __init__(self, run: Run) -> None:
        self.run, self.record, self.chains = run, run.record, run.chains()
        self.known, self.unknown = run.results()
        self.classes, self.scores = (
            run.record["classes"],
            examples.Scores(run.record["score_names"], run.record["score_weights"]),
        )
        self.passes = _passes(run.record["settings"])
        self.novel = [name for name in self.unknown if name not in run.record["seen_kinds"]]
        self.seen = [name for name in self.unknown if name in run.record["seen_kinds"]]
        # What the plots call each class and each unknown set.
        self.class_labels = plot_names(self.classes, "#")
        self.set_labels = dict(zip(self.novel + self.seen, plot_names(self.novel + self.seen, "set "), strict=True))
        self.overlaid = {
            f"{label} (seen kind)" if name in self.seen else label: self.unknown[name]
            for name, label in list(self.set_labels.items())[:_MAX_OVERLAID]
        }
        studied = (self.novel or self.seen)[:_MAX_STUDIED]
        self.studies = [self._study(name, number) for number, name in enumerate(studied, 1)]
        self.confusion = quality_figures.confusion_counts(self.known, list(self.overlaid.values()))
        self.entropies = paper_figures.known_entropies(self.known)

    def figures(self) -> Iterator[tuple[str, Figure]]:
        known, overlaid = self.known, self.overlaid
        predictions = {name: x.prediction for name, x in overlaid.items()}
        if overlaid:
            yield "roc", quality_figures.roc(known.prediction, predictions)
        yield "scores", quality_figures.scores(known.prediction, predictions, self.record["threshold"])
        if len(self.classes) > 1:
            yield from self._figures_of_classes()
        if losses := {name: values for name, values in self.record["losses"].items() if values}:
            yield "training", training_figures.loss_curves(losses)
        for head, arrays in self.chains.items():
            yield f"{head}-trace", training_figures.trace_plot(arrays["traces"])
            yield f"{head}-rank", training_figures.rank_plot(arrays["traces"])

    def _figures_of_classes(self) -> Iterator[tuple[str, Figure]]:
        known, overlaid = self.known, self.overlaid
        for study in self.studies:
            yield from _study_figures(study, self.class_labels)
        yield "fig4c-known-entropy", paper_figures.entropy_histograms(self.entropies)
        if overlaid:
            yield "oscr", quality_figures.oscr(known, {name: x.prediction for name, x in overlaid.items()})
        curves = [metrics.reliability(x.probs, known.truth) for x in (known.prediction, known.point)]
        yield "reliability", reliability_diagram(dict(zip(self.passes, curves, strict=True)), 2)
        set_labels = list(self.set_labels.values())[: len(overlaid)]
        yield "confusion", quality_figures.confusion(self.confusion, self.class_labels, set_labels)

    def values(self) -> dict[str, Any]:
        sets = [("Known test images", self.known), *((name, self.unknown[name]) for name in self.set_labels)]
        names = zip([*self.class_labels, *self.set_labels.values()], [*self.classes, *self.set_labels], strict=True)
        is_papers_data = self.record["name"] == "mnist" and "Fashion-MNIST" in self.unknown
        path, verdicts = (
            self.run.folder / "diagnostics" / "diagnostics.json",
            [x for x in decision.VERDICTS if x != "ambiguous" or len(self.classes) > 1],
        )
        return {
            "record": self.record,
            "metrics": self.run.metrics,
            "passes": self.passes,
            "novel": self.novel,
            "seen": self.seen,
            "overlaid": len(self.overlaid),
            "paper": _PAPER_ACCURACY if is_papers_data else {},
            "key": [(label, name) for label, name in names if label != name],
            "studies": self.studies,
            "most_bars": paper_figures.MAX_BARS,
            "entropies": self.entropies,
            "confusions": _commonest_confusions(self.confusion, self.classes),
            "decision": decision,
            "examples": {v: examples.of_verdict(v, sets, self.classes, self.scores) for v in verdicts},
            "verdicts": [(name, [int((x.prediction.verdict == v).sum()) for v in verdicts]) for name, x in sets],
            "rejections": [
                (name, examples.rejections_by_score(x, self.scores)) for name, x in sets if self.scores.names
            ],
            "meanings": {view_and_kind(name)[1]: meaning_of(name) for name in self.scores.names if meaning_of(name)},
            "one_class": len(self.classes) == 1,
            "heat_galleries": self._heat_galleries(),
            "palette": heat.SCALED,
            "outlined_share": OUTLINED_SHARE,
            "reads_patch_score": PATCH_SCORE in self.scores.names,
            "by_class": self._rejections_by_class(),
            "caught_by_class": self._caught_by_class(),
            "audit": self.run.audit(),
            "heads": list(self.chains),
            "diagnostics": read_json(path) if path.is_file() else {"findings": [], "tables": []},
        }

    def _heat_galleries(self) -> list[tuple[str, list[examples.Example]]]:
        if not (scale := self.record["heat_scale"]):
            return []
        wanted = [
            (f"{title} in {x.name}", x.name, x.results, rejected)
            for x in self.studies
            for title, rejected in (("Missed", False), ("Caught", True))
        ]
        wanted += [(f"Known images that are {x}", "", self.known, x == "rejected") for x in ("rejected", "accepted")]
        found = (
            (title, examples.with_heat_maps(x, name, self.classes, self.scores, HeatScale(*scale), rejected=rejected))
            for title, name, x, rejected in wanted
        )
        return [(title, shown) for title, shown in found if shown]

    def _rejections_by_class(self) -> list[dict[str, Any]]:
        """Among the calibration images, where the run has them, and the test images. The worst come first."""
        truth, calibration = self.known.truth, self.record["calibration"]["classes"]
        tested, rejected = (
            np.bincount(x, minlength=len(self.classes)) for x in (truth, truth[self.known.prediction.class_index < 0])
        )
        rows: list[dict[str, Any]] = [
            {
                "name": name,
                "counts": [calibration.get(name, {"images": 0, "rejected": 0}), {"images": n, "rejected": r}],
            }
            for name, n, r in zip(self.classes, tested.tolist(), rejected.tolist(), strict=True)
        ]
        return sorted(
            rows,
            key=lambda row: (
                -sum(x["rejected"] for x in row["counts"]) / max(1, sum(x["images"] for x in row["counts"]))
            ),
        )

    def _caught_by_class(self) -> list[tuple[str, str, int, int]]:
        """The set, a class within it, its images caught, and all of them. The least caught come first."""
        rows = [
            (name, str(x.labels[members[0]]), int((x.prediction.class_index[members] < 0).sum()), len(members))
            for name, x in self.unknown.items()
            if examples.has_kinds(x)
            for members in by_value(x.labels)
        ]
        return sorted(rows, key=lambda row: row[2] / row[3])

    def _study(self, name: str, number: int) -> _Study:
        results = self.unknown[name]
        indices = confident_misses(results)
        misses = [examples.example(results, index, name, self.classes, self.scores) for index in indices]
        entropies = paper_figures.missed_entropies(results, self.passes), paper_figures.caught_entropies(results)
        return _Study(name, number, results, misses, *entropies)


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
    cells = zip(*np.unravel_index(np.argsort(-wrong, None, "stable")[:_MAX_CONFUSIONS], wrong.shape), strict=True)
    return [
        (classes[i], [*classes, "unknown"][j], wrong[i, j], wrong[i, j] / totals[i]) for i, j in cells if wrong[i, j]
    ]
