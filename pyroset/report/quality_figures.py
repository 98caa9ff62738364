"""How a run does on its test images: curves over every threshold, the scores, and the confusion matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pyroset.predictive import bootstrap
from pyroset.predictive.metrics import evenly_weighted
from pyroset.predictive.prediction import Prediction
from pyroset.report.drawing import GREY, canvas, histograms, in_percent, legend, line_style
from pyroset.runs.results import Results

_MAX_ANNOTATED, _MAX_TICKS = 12, 20


def roc(known: Prediction, unknown: dict[str, Prediction]) -> Figure:
    figure, axes = canvas("Known images rejected", "Unknown images caught")
    chance = np.linspace(0, 1, 500)
    axes.plot(chance, chance, color=GREY, linewidth=0.8)
    return _trade_off(figure, known, np.ones(len(known), bool), unknown, lambda kept, missed: (1 - kept, 1 - missed))


def oscr(known: Results, unknown: dict[str, Prediction]) -> Figure:
    figure, _ = canvas("Unknown images accepted", "Known, accepted and right")
    correct = known.prediction.known_probs.argmax(1) == known.truth
    return _trade_off(figure, known.prediction, correct, unknown, lambda right, missed: (missed, right))


def _trade_off(
    figure: Figure, known: Prediction, counted: np.ndarray, unknown: dict[str, Prediction], to_xy: Callable[..., Any]
) -> Figure:
    """A curve over every threshold for each unknown set, with a dot at the rule in use.

    `to_xy` takes two shares: the known images that are accepted and `counted`, and the unknown ones that are accepted.
    """
    axes, scored = figure.axes[0], evenly_weighted(known.unknown_score)
    for index, (label, other) in enumerate(unknown.items(), 1):  # the first colour stands for known images
        _, kept, missed = bootstrap.curves(scored, counted, evenly_weighted(other.unknown_score))
        x, y = to_xy(kept, missed)
        (line,) = axes.plot(np.sort(x, 0), np.sort(y, 0), gid=label, **line_style(index))  # each rises from the origin
        in_use = to_xy(np.mean(counted & (known.class_index >= 0)), np.mean(other.class_index >= 0))
        axes.plot(*in_use, "o", color=line.get_color(), markeredgecolor="white", markersize=7, zorder=3)
    axes.set_xscale("symlog", linthresh=0.01, linscale=0.6)  # a linear axis hides rates near 1% in its corner
    axes.set(xlim=(-0.001, 1.15), ylim=(-0.04, 1.04), xticks=[0, 0.01, 0.03, 0.1, 0.3, 1])
    in_percent(axes, "xy")
    legend(figure)
    return figure


def scores(known: Prediction, unknown: dict[str, Prediction], threshold: float | None) -> Figure:
    groups = [("Known test images", known), *unknown.items()]
    values = {label: prediction.unknown_score for label, prediction in groups}
    line = 0.0 if threshold is None else threshold
    # A few far outliers would squeeze everything else into one bin.
    ends = [line, *(end for x in values.values() for end in np.quantile(x, [0.005, 0.995]))]
    edges = np.histogram_bin_edges(ends, 45)
    counts = {label: np.histogram(x.clip(edges[0], edges[-1]), edges)[0] for label, x in values.items()}
    figure = histograms("Score: log odds of unknown", edges, counts)
    axes = figure.axes[0]
    axes.axvline(line, color="black", linewidth=1)
    text = "even odds" if threshold is None else "threshold"
    axes.text(line, 1.01, text, transform=axes.get_xaxis_transform(), ha="center", va="bottom", fontsize=9)
    return figure


def confusion_counts(known: Results, unknown: list[Results]) -> np.ndarray:
    """[K + sets, K + 1]: a row for each class and then each unknown set, and "unknown" as the last column."""
    classes = known.prediction.known_probs.shape[1]
    counts = np.zeros((classes + len(unknown), classes + 1), int)
    np.add.at(counts, (known.truth, known.prediction.class_index), 1)
    for row, other in enumerate(unknown, classes):
        np.add.at(counts[row], other.prediction.class_index, 1)
    return counts


def confusion(counts: np.ndarray, classes: list[str], sets: list[str]) -> Figure:
    size = len(classes)
    thick = max(1, size // 16)  # among many classes, the unknown column and rows would be hairlines
    heights, widths = (np.where(np.arange(n) < size, 1, thick) for n in counts.shape)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure, axes = canvas("Label given", "Truth")
    figure.set_size_inches(5.8, 5 if size > 3 else 3.4)
    image = axes.imshow(
        shares.repeat(heights, 0).repeat(widths, 1), "Blues", PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none"
    )
    figure.colorbar(image, label="Share of the row", format=PercentFormatter(1), ticks=[0, 0.05, 0.25, 0.5, 1])
    ticked = range(size) if size <= _MAX_TICKS else np.linspace(0, size - 1.5 * thick, 12).astype(int)
    names = [classes[i] for i in ticked]
    beyond = size + thick * np.arange(len(sets) + 1) + (thick - 1) / 2
    axes.set_xticks(
        [*ticked, beyond[0]], [*names, "unknown"], parse_math=False, rotation=90 if max(map(len, names)) > 2 else 0
    )
    axes.get_xticklabels()[-1].set_rotation(90)
    axes.set_yticks([*ticked, *beyond[:-1]], [*names, *sets], parse_math=False)
    axes.axvline(size - 0.5, color=GREY, linewidth=0.8)
    axes.axhline(size - 0.5, color=GREY, linewidth=0.8)
    if size <= _MAX_ANNOTATED:
        for y, x in np.argwhere(counts):
            colour = "white" if shares[y, x] > 0.35 else "black"
            axes.text(x, y, str(counts[y, x]), color=colour, ha="center", va="center", fontsize=7, in_layout=False)
    return figure
