"""How the fit went: losses, and the samplers' chains."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata

from pyroset.report.drawing import COLOURS, GREY, WIDTH, dress, legend, line_style

_QUANTITIES, _RANK_BINS = 3, 10


def loss_curves(losses: dict[str, list[float]]) -> Figure:
    rows = (len(losses) + 1) // 2
    figure = Figure((WIDTH, 0.6 + 1.6 * rows), layout="constrained")
    for index, (name, values) in enumerate(losses.items(), 1):
        axes = dress(figure.add_subplot(rows, min(2, len(losses)), index), "", "")
        axes.plot(np.linspace(0, 100, len(values) + 1)[1:], values, color=COLOURS[0], marker=".", markersize=3)
        axes.set_title(name.replace("_", " ").capitalize(), fontsize=10)
        axes.set_xticks([0, 50, 100])
    figure.supxlabel("Training done (%)", fontsize=10)
    figure.supylabel("Loss", fontsize=10)
    return figure


def _panels(traces: np.ndarray, xlabel: str, ylabel: str | None = None) -> Figure:
    """The mean log likelihood, then the hardest images."""
    count = min(_QUANTITIES, traces.shape[2])
    figure = Figure((WIDTH, 0.9 + 1.3 * count), layout="constrained")
    for index, axes in enumerate(figure.subplots(count, sharex=True, squeeze=False)[:, 0]):
        dress(axes, xlabel if index == count - 1 else "", ylabel or ("Log odds" if index else "Nats"))
        axes.set_title(f"Label of hard image {index}" if index else "Mean log likelihood", fontsize=9, loc="left")
    return figure


def trace_plot(traces: np.ndarray) -> Figure:
    figure = _panels(traces, "Draw")
    for quantity, axes in enumerate(figure.axes):
        for index, chain in enumerate(traces[..., quantity]):
            axes.plot(chain, gid=f"chain {index + 1}", **line_style(index, 0.9))
    legend(figure, 4)
    return figure


def rank_counts(values: np.ndarray) -> np.ndarray:
    """[chain, draw] to [chain, bin]: where each chain's draws rank among all. Chains that mix give flat rows."""
    ranks = (rankdata(values).reshape(values.shape) - 0.5) / values.size
    return np.array([np.histogram(chain, _RANK_BINS, (0, 1))[0] for chain in ranks])


def rank_plot(traces: np.ndarray) -> Figure:
    figure = _panels(traces, "Rank among the draws of all chains (percentile)", "Draws")
    for quantity, axes in enumerate(figure.axes):
        axes.axhline(traces.shape[1] / _RANK_BINS, color=GREY, linewidth=0.8)
        for index, counts in enumerate(rank_counts(traces[..., quantity])):
            edges = np.linspace(0, 100, _RANK_BINS + 1)
            axes.stairs(counts, edges, baseline=None, gid=f"chain {index + 1}", **line_style(index))
        axes.set_ylim(bottom=0)
    legend(figure, 4)
    return figure
