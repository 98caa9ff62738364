"""What `evaluate`, `diagnose` and `compare` return: results with a table and figures, which a notebook displays."""

import html
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pyroset.analysis.comparison.choice import choose
from pyroset.analysis.comparison.record import RECORD_FILE, Record, fidelity_cautions, write_record
from pyroset.base import layouts
from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json
from pyroset.base.ownership import require_free, require_unchanged
from pyroset.base.sharing import without_paths
from pyroset.predictive import metrics
from pyroset.report import comparison_figures, quality_figures, write_report
from pyroset.report.drawing import plot_names, reliability_diagram
from pyroset.report.page import inline_figure
from pyroset.runs.results import Results

_MAX_OVERLAID = 5
_SHOWN = {
    "caught_at_5": "Caught at 5%",
    "rejected": "Knowns rejected",
    "auroc": "AUROC",
    "unknowns_rejected": "Unknowns rejected",
    "closed_set_accuracy": "Closed-set accuracy",
    "closed_set_nll": "NLL",
    "closed_set_ece": "ECE",
}
_MARKS = {"best": " ★", "tie": " =", "inconclusive": " ?"}


def _html(tables: list[pd.DataFrame], figures: dict[str, Figure], notes: Sequence[str] = ()) -> str:
    with pd.option_context("display.max_colwidth", None):
        blocks = [table.to_html(na_rep="", float_format="{:.4g}".format) for table in tables if len(table)]
    return "\n".join([*blocks, *(f"<p>{html.escape(x)}</p>" for x in notes), *map(inline_figure, figures.values())])


class Evaluation(dict[str, Any]):
    """The content of metrics.json."""

    def __init__(
        self, metrics: dict[str, Any], known: Results, unknown: dict[str, Results], threshold: float | None
    ) -> None:
        super().__init__(metrics)
        self._known, self._unknown, self._threshold = known, unknown, threshold

    @property
    def table(self) -> pd.DataFrame:
        """A row for the known images, and one for each unknown set."""
        sets = [*([("known", self["known"])] if self["known"] else []), *self["unknown"].items()]
        return pd.DataFrame([x for _, x in sets], [name for name, _ in sets])

    @cached_property
    def figures(self) -> dict[str, Figure]:
        known, truth, sets = self._known.prediction, self._known.truth, self._unknown
        if not len(truth):
            return {}
        names = list(sets)[:_MAX_OVERLAID]
        unknown = dict(zip(plot_names(names, "set "), (x.prediction for x in sets.values()), strict=False))
        figures = {"roc": quality_figures.roc(known, unknown)} if unknown else {}
        return figures | {
            "scores": quality_figures.scores(known, unknown, self._threshold),
            "reliability": reliability_diagram({"Known images": metrics.reliability(known.probs, truth)}),
        }

    def _repr_html_(self) -> str:
        notes = [f"Pixel AUROC: {self['pixel_auroc']:.4f}; AUPRO: {self['aupro']:.4f}"] if "pixel_auroc" in self else []
        first, rest = pd.DataFrame(metrics.headline(self), dtype=float).T, self.table
        if self["unknown"]:
            rest = rest.drop(columns=["caught_at_5", "rejected", "auroc", "fpr95_unknowns_accepted"], errors="ignore")
            notes += [metrics.headline_key(self["known"]["images"])] if self["known"] else []
        return _html([first, rest], self.figures, notes)


class Diagnosis(dict[str, Any]):
    """The content of diagnostics.json."""

    def __init__(self, result: dict[str, Any], known: Results) -> None:
        super().__init__(result)
        self._known = known

    @property
    def table(self) -> pd.DataFrame:
        """A row for each finding, with its `level`, `text` and `advice`."""
        return pd.DataFrame(self["findings"])

    @cached_property
    def figures(self) -> dict[str, Figure]:
        passes, truth = (
            {"Mean of the draws": self._known.prediction, "Single network": self._known.point},
            self._known.truth,
        )
        curves = {name: metrics.reliability(x.known_probs, truth) for name, x in passes.items()}
        return {"reliability": reliability_diagram(curves)} | comparison_figures.fidelities(self["reference"] or {})

    def _repr_html_(self) -> str:
        tables = (
            pd.DataFrame(x["rows"], columns=x["header"]).set_index(x["header"][0]).rename_axis(columns=x["title"])
            for x in self["tables"]
        )
        return _html([self.table.set_index("level"), *tables], self.figures)


class Comparison:
    """`record` is the content of comparison.json."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def _cells(self, field: str) -> pd.DataFrame:
        def of(row: dict[str, Any]) -> dict[str, Any]:
            overall = {"unknowns_rejected" if key == "rejected" else key: x for key, x in row["overall"].items()}
            return {key: x.get(field) for key, x in (overall | row["values"]).items()}

        rows = self.record["rows"]
        return pd.DataFrame(map(of, rows), pd.Index([row["name"] for row in rows], name="method"))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method: its `kind`, and each measure's mean over the seeds. Shares lie in 0..1."""
        return self._cells("mean").assign(kind=[row["kind"] for row in self.record["rows"]])

    @property
    def recommended(self) -> str | None:
        """The name of the guide to use. None if every one failed."""
        return choice.name if (choice := choose(self.record)) else None

    @property
    def spreads(self) -> pd.DataFrame:
        """The standard deviations over the seeds."""
        return self._cells("std").astype(float)

    @property
    def standings(self) -> pd.DataFrame:
        """Against each measure's best row: "best", "tie", "worse", "inconclusive" or "untested"."""
        return self._cells("standing")

    @property
    def fidelity(self) -> pd.DataFrame:
        """With a `reference`, a row for each head and guide, and one for NUTS's chains against each other."""
        rows = [
            (head.removesuffix("_head"), name, 1 - x["labels_differ"], x["mean"], x["spread_ratio"], x["seconds"])
            for head, numbers in self.record["fidelity"].items()
            for name, x in comparison_figures.with_ceiling(numbers).items()
        ]
        columns = ["head", "guide", "agreement", "total_variation", "spread_ratio", "fit_seconds"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """By the names that they have in a report."""
        return dict(comparison_figures.every_figure(self.record))

    def report(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write comparison.json, comparison.csv, report.html and figures/.

        Args:
            folder: A new or empty one, or one that holds this very comparison.
            force: Whether to replace another comparison there. A file that was edited is never replaced.

        Returns:
            The path of report.html.

        Example:
            >>> comparison.report("runs/guides")
        """
        require_free(folder := Path(folder), True, layouts.COMPARISON)
        require_unchanged(folder, layouts.REPORT)
        if not force and (path := folder / RECORD_FILE).is_file() and read_json(path) != without_paths(self.record):
            raise PyrosetError(f"{folder} holds another comparison; name a new folder, or pass force=True")
        write_record(folder, self.record)
        return write_report(folder)

    def _shown(self) -> pd.DataFrame:
        means, spreads, standings, shown = self.table, self.spreads, self.standings, {}
        for key in (key for key in _SHOWN if key in means):
            shown[_SHOWN[key]] = [
                ""
                if pd.isna(mean)
                else f"{mean:.3f}{'' if pd.isna(std) else f' ± {std:.3f}'}{_MARKS.get(standing, '')}"
                for mean, std, standing in zip(means[key], spreads[key], standings[key], strict=True)
            ]
        return pd.DataFrame(shown, means.index).assign(**{"Fit, s": means["fit_seconds"].round(1)})

    def _key(self) -> str:
        caught = metrics.headline_key(self.record["data"]["test"]["images"])
        if len(self.record["seeds"]) == 1:
            return f"★ best on one seed, which may be chance. {caught}"
        return f"★ best; = a tie, within {self.record['margin']:g}; ? inconclusive; no mark, worse. {caught}"

    def _last_words(self) -> list[str]:
        failures = [f"{x['name']} failed on seed {x['seed']}: {x['error']}" for x in self.record["failures"]]
        return [*(f"Warning: {x}" for x in failures + fidelity_cautions(self.record)), str(choose(self.record) or "")]

    def __repr__(self) -> str:
        fidelity = [self.fidelity.round(4).to_string()] if self.record["fidelity"] else []
        return "\n".join([self._shown().to_string(), self._key(), *fidelity, *self._last_words()])

    def _repr_html_(self) -> str:
        figures = {name: x for name, x in self.figures.items() if name == "ranking" or name.startswith("fidelity")}
        return _html([self._shown(), self.fidelity], figures, [self._key(), *self._last_words()])
