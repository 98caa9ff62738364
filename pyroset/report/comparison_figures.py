"""The figures of a comparison. A guide keeps its colour and marker in all of them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from pyroset.report.drawing import COLOURS, GREY, MARKERS, canvas, histograms, in_percent, legend

Row = dict[str, Any]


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
    axes.set_yticks(range(len(rows)), [row["name"] for row in ordered])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(axis="y", color="#eeeeee")
    in_percent(axes, "x")
    return figure


def against_cost(rows: list[Row], group: str, measure: str, title: str, cost: str, cost_title: str) -> Figure:
    styles, shown = _markers(rows), [row for row in rows if row["kind"] != "alone"]
    figure, axes = canvas(f"{cost_title} (log scale)", title, 3.7)
    costs = [row["values"][cost]["mean"] for row in shown]
    for row, x in zip(shown, costs, strict=True):
        cell, style = row[group][measure], styles[row["name"]]
        axes.vlines(x, min(cell["values"]), max(cell["values"]), color=style["color"], linewidth=0.8)
        axes.plot(x, cell["mean"], gid=row["name"], markersize=7, **style)
    axes.set(xscale="log", xlim=(min(costs) / 1.7, max(costs) * 1.7))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 20 * min(costs) else (1,)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_locator(NullLocator())
    in_percent(axes, "y")
    legend(figure, 2)
    return figure


def entropies(guides: list[Row], key: str, label: str, classes: int) -> Figure:
    counts = {row["name"]: np.array(row["entropy"][key]) for row in guides}
    edges = np.linspace(0, np.log(classes + 1), len(guides[0]["entropy"][key]) + 1)
    return histograms(f"Entropy on {label} (nats)", edges, counts, 2)
