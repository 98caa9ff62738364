"""The figures of a comparison. A guide keeps its colour and marker in all of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from pyroset.analysis.comparison.record import Record
from pyroset.analysis.comparison.summary import Row
from pyroset.report.drawing import (
    COLOURS,
    GREY,
    MARKERS,
    ShownFigure,
    canvas,
    dress,
    histograms,
    in_percent,
    legend,
    plot_names,
    reliability_diagram,
)

_MAX_PLOTTED_SETS, _MAX_BASELINES = 3, 3


def plotted_sets(record: Record) -> list[str]:
    return record["headline_sets"][:_MAX_PLOTTED_SETS]


def main_measure(record: Record) -> tuple[str, str, str]:
    """Its group, key and title."""
    if record["headline_sets"]:
        return "overall", "caught_at_5", "Caught at 5%"
    return "values", "closed_set_accuracy", "Closed-set accuracy"


def every_figure(record: Record) -> Iterator[tuple[str, Figure]]:
    rows, quality, plotted = record["rows"], main_measure(record), plotted_sets(record)
    if rows:
        yield "ranking", ranking(rows, *quality)
        yield "quality-fit-time", against_cost(rows, *quality, "fit_seconds", "Seconds to fit")
        yield "quality-speed", against_cost(rows, *quality, "images_per_second", "Images a second")
    if guides := [row for row in rows if row["kind"] == "guide"]:
        n_known = len(record["classes"]) - len(next(iter(record["left_out"].values()), []))
        yield "reliability", reliability_diagram({row["name"]: row["reliability"] for row in guides}, 2)
        yield "entropy-known", entropies(guides, "known", "known images", n_known)
        for number, (name, label) in enumerate(zip(plotted, plot_names(plotted, "set "), strict=True), 1):
            yield f"entropy-unknown-{number}", entropies(guides, f"unknown: {name}", label, n_known)
    yield from fidelities(record["fidelity"]).items()


def _markers(rows: list[Row]) -> dict[str, dict[str, Any]]:
    """Guides are in colour; baselines, and class heads alone, are hollow and grey."""
    styles = {}
    for kind in ("guide", "alone", "baseline"):
        for index, row in enumerate(row for row in rows if row["kind"] == kind):
            colour = COLOURS[index % len(COLOURS)] if kind == "guide" else GREY
            styles[row["name"]] = {
                "marker": "o" if kind == "alone" else MARKERS[index % len(MARKERS)],
                "color": colour,
                "markerfacecolor": colour if kind == "guide" else "none",
                "linestyle": "none",
            }
    return styles


def ranking(rows: list[Row], group: str, measure: str, title: str) -> Figure:
    styles, ordered = _markers(rows), sorted(rows, key=lambda row: -row[group][measure]["mean"])
    figure, axes = canvas(title, "", 0.9 + 0.23 * len(rows))
    figure.set_figwidth(5.6)
    for y, row in enumerate(ordered):
        cell, style = row[group][measure], styles[row["name"]]
        axes.plot(cell["values"], [y] * len(cell["values"]), "|-", color=style["color"], linewidth=0.8, markersize=5)
        axes.plot(cell["mean"], y, **style)
    axes.set_yticks(range(len(rows)), [row["name"] for row in ordered], parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(axis="y", color="#eeeeee")
    in_percent(axes, "x")
    return figure


def against_cost(rows: list[Row], group: str, measure: str, title: str, cost: str, cost_title: str) -> Figure:
    """Of the guides and the best baselines."""
    baselines = sorted((x for x in rows if x["kind"] == "baseline"), key=lambda row: -row[group][measure]["mean"])
    styles, shown = _markers(rows), [*(row for row in rows if row["kind"] == "guide"), *baselines[:_MAX_BASELINES]]
    figure, axes = canvas(f"{cost_title} (log scale)", title, 3.7)
    costs = [row["values"][cost]["mean"] for row in shown]
    for row, x in zip(shown, costs, strict=True):
        cell, style = row[group][measure], styles[row["name"]]
        axes.vlines(x, min(cell["values"]), max(cell["values"]), color=style["color"], linewidth=0.8)
        axes.plot(x, cell["mean"], gid=row["name"], markersize=7, **style)
    _log_costs(axes, costs)
    in_percent(axes, "y")
    legend(figure, 2)
    return figure


def _log_costs(axes: Axes, costs: list[float]) -> None:
    axes.set(xscale="log", xlim=(min(costs) / 1.7, max(costs) * 1.7))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 20 * min(costs) else (1,)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_locator(NullLocator())


def entropies(guides: list[Row], key: str, label: str, classes: int) -> Figure:
    counts = {row["name"]: np.array(row["entropy"][key]) for row in guides}
    edges = np.linspace(0, np.log(classes + 1), len(guides[0]["entropy"][key]) + 1)
    return histograms(f"Entropy on {label} (nats)", edges, counts, 2)


def with_ceiling(numbers: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Each guide's distance from NUTS, and last that between NUTS's own chains."""
    return numbers["guides"] | {"nuts, between chains": numbers["noise"] | {"seconds": numbers["seconds"]}}


def fidelities(by_head: dict[str, dict[str, Any]]) -> dict[str, Figure]:
    return {f"fidelity-{head.replace('_', '-')}": fidelity(with_ceiling(x)) for head, x in by_head.items()}


def fidelity(distances: dict[str, dict[str, float]]) -> Figure:
    styles = _markers([{"name": name, "kind": "guide"} for name in distances])
    measures = {
        "Total variation": [x["mean"] for x in distances.values()],
        "Agreement": [1 - x["labels_differ"] for x in distances.values()],
        "Spread ratio": [x["spread_ratio"] for x in distances.values()],
    }
    figure, seconds = ShownFigure((8.4, 3.3), layout="constrained"), [x["seconds"] for x in distances.values()]
    for axes, (title, values) in zip(figure.subplots(1, len(measures)), measures.items(), strict=True):
        dress(axes, "Seconds to fit (log scale)", title).axhline(values[-1], color=GREY, linewidth=0.8, linestyle="--")
        for name, x, y in zip(distances, seconds, values, strict=True):
            axes.plot(x, y, gid=name, markersize=7, clip_on=False, **styles[name])
        _log_costs(axes, seconds)
    figure.axes[0].set_ylim(bottom=0)
    in_percent(figure.axes[1], "y")
    legend(figure, 4)
    return figure
