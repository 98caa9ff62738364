"""The look that all figures share, and names from the data made safe to draw."""

import io
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

# Okabe and Ito's colours. Dashes and markers repeat the distinction for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
DASHES = ("-", "--", "-.", ":")
MARKERS = "os^DvPX*"
_LETTERS_PER_INCH = 14
GREY = "#666666"
FONT = "DejaVu Sans"  # it comes with matplotlib
WIDTH = 4.6  # inches: still legible on a phone, and in one column of a paper
_LONGEST_NAME = 24
_MIN_JOINED = 10  # images in a bin of a reliability diagram; with fewer, a line would draw the eye to noise


class ShownFigure(Figure):
    """A notebook displays it, even one that has never imported pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png", dpi=110)
        return content.getvalue()


def drawable(text: str) -> bool:
    """Whether the font has every character. Older versions of matplotlib draw right-to-left scripts backwards."""
    font = get_font(findfont(FONT))
    return text.isprintable() and all(
        font.get_char_index(ord(x)) and unicodedata.bidirectional(x) not in ("R", "AL") for x in text
    )


def plot_names(names: Sequence[str], prefix: str) -> list[str]:
    """The names; or, if one is too long or cannot be drawn, numbers that the page gives a key to."""
    if all(name.strip() and len(name) <= _LONGEST_NAME and drawable(name) for name in names):
        return list(names)
    return [f"{prefix}{number}" for number in range(1, len(names) + 1)]


def canvas(xlabel: str, ylabel: str, height: float = 3.4) -> tuple[Figure, Axes]:
    figure = ShownFigure((WIDTH, height), layout="constrained")
    return figure, dress(figure.add_subplot(), xlabel, ylabel)


def dress(axes: Axes, xlabel: str, ylabel: str) -> Axes:
    axes.set_xlabel(xlabel, parse_math=False)
    axes.set_ylabel(ylabel, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.locator_params(nbins=5)
    return axes


def line_style(index: int, width: float = 1.6) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)], "linewidth": width}


def legend(figure: Figure, columns: int = 1) -> None:
    """Above the first axes, where it hides no data. Matplotlib's own would drop `_name` and typeset `$x$`."""
    artists = [x for x in figure.axes[0].get_children() if x.get_gid()]
    longest = max((len(x.get_gid() or "") for x in artists), default=0)
    columns = max(1, min(columns, int(_LETTERS_PER_INCH * figure.get_figwidth() / (longest + 7))))  # 7 for the marker
    box = figure.legend(artists, ["-"] * len(artists), loc="outside upper left", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * max(0, len(artists) / columns - 3))
    for text, artist in zip(box.get_texts(), artists, strict=True):
        text.set(text=artist.get_gid(), parse_math=False, fontsize=9)


def in_percent(axes: Axes, which: str) -> None:
    for name in which:
        getattr(axes, f"{name}axis").set_major_formatter(lambda share, _: f"{100 * share:.6g}%")


def histograms(xlabel: str, edges: np.ndarray, counts: dict[str, np.ndarray], columns: int = 1) -> Figure:
    """Each population as shares of itself, so that a small one shows beside a large one."""
    figure, axes = canvas(xlabel, "Share of the group")
    for index, (label, count) in enumerate(counts.items()):
        style, shares = line_style(index), count / max(count.sum(), 1)
        axes.stairs(shares, edges, gid=label, **style)
        if len(counts) <= 3:
            axes.stairs(shares, edges, fill=True, color=style["color"], alpha=0.12)
    in_percent(axes, "y")
    legend(figure, columns)
    return figure


def reliability_diagram(curves: Mapping[str, Sequence[Any]], columns: int = 1) -> Figure:
    """From `metrics.reliability`. A marker's area grows with the images in its bin."""
    figure, axes = canvas("Stated confidence", "Share right")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for index, (label, (count, stated, right)) in enumerate(curves.items()):
        style, marker = line_style(index), MARKERS[index % len(MARKERS)]
        joined = np.greater_equal(count, _MIN_JOINED)
        axes.plot(*np.array([stated, right])[:, joined], gid=label, marker=marker, markersize=3, **style)
        area = 6 + 120 * np.sqrt(np.divide(count, np.sum(count)))
        axes.scatter(stated, right, area, style["color"], marker=marker, alpha=0.6, linewidths=0)
    axes.set(xlim=(0, 1.04), ylim=(-0.04, 1.06))
    in_percent(axes, "xy")
    legend(figure, columns)
    return figure
