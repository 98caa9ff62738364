"""The paper's Fig. 2, 3 and 4, for any data."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import entr

from pyroset.report.drawing import COLOURS, canvas, histograms
from pyroset.runs.results import Results, confident_misses

MAX_BARS = 15
Populations = dict[str, np.ndarray]


def missed_classes(unknown: Results, classes: list[str]) -> Figure:
    """Fig. 2."""
    index = unknown.prediction.class_index
    counts = np.bincount(index[index >= 0], minlength=len(classes))
    shown = np.arange(len(classes))
    if len(classes) > MAX_BARS:
        shown = np.argsort(-counts, kind="stable")[: min(MAX_BARS, np.count_nonzero(counts))]
    figure, axes = canvas("Missed unknown images", "Class given")
    axes.bar_label(axes.barh(range(len(shown)), counts[shown], 0.7, color=COLOURS[0]), padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [classes[i] for i in shown], parse_math=False)
    axes.set(ylim=(max(len(shown), 4) - 0.5, -0.5), xlim=(0, 1.12 * counts.max()))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def worst_misses(unknown: Results, classes: list[str]) -> Figure:
    """Fig. 3: a column for each class, with the image above its reconstruction."""
    indices, prediction = confident_misses(unknown), unknown.prediction
    layers = {"Image": unknown.example_pixels, "Decoded": unknown.example_reconstructions}
    layers = {title: pixels for title, pixels in layers.items() if len(pixels)}
    labels = [classes[i] for i in prediction.class_index[indices]]
    longest = max(map(len, labels))
    rotation, label_height = (90, 0.08 * longest) if longest > 7 else (0, 0)
    figure = Figure((1.6 + 0.7 * len(indices), 0.7 + 0.7 * len(layers) + label_height), layout="compressed")
    axes = figure.add_subplot()
    for y, pixels in enumerate(layers.values()):
        height, width = 0.46 * np.array(pixels.shape[1:3]) / max(pixels.shape[1:3])
        for x, image in enumerate(pixels[np.searchsorted(unknown.example_indices, indices)]):
            box = (x - width, x + width, y + height, y - height)
            axes.imshow(image.repeat(3 // image.shape[2], 2), extent=box, interpolation="none")
    axes.set(xlim=(-0.5, len(indices) - 0.5), ylim=(len(layers) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0, labelsize=9)
    titles = [f"{label}\n{p:.0%}" for label, p in zip(labels, prediction.confidence[indices], strict=True)]
    axes.set_xticks(range(len(indices)), titles, parse_math=False, rotation=rotation)
    axes.set_yticks(range(len(layers)), list(layers))
    axes.set_xlabel("Class given, confidence")
    return figure


def missed_entropies(unknown: Results, passes: tuple[str, str]) -> Populations:
    """Fig. 4a: the unknowns that each pass, both with the set head, takes for a known class."""
    predictions = unknown.prediction, unknown.point
    return {name: x.entropy[x.class_index >= 0] for name, x in zip(passes, predictions, strict=True) if x}


def caught_entropies(unknown: Results) -> Populations:
    """Fig. 4b: the unknowns that were rejected, as both heads see them and as the class head alone does."""
    prediction = unknown.prediction
    caught = prediction.class_index < 0
    return {"Both heads": prediction.entropy[caught], "Class head alone": entr(prediction.known_probs[caught]).sum(1)}


def known_entropies(known: Results) -> Populations:
    """Fig. 4c, with the two ways of getting a known image wrong kept apart."""
    given = known.prediction.class_index
    groups = {
        "Right": given == known.truth,
        "Wrong class": (given != known.truth) & (given >= 0),
        "Rejected": given < 0,
    }
    return {name: known.prediction.entropy[indices] for name, indices in groups.items()}


def entropy_histograms(populations: Populations) -> Figure:
    edges = np.linspace(0, max(0.1, *(x.max(initial=0) for x in populations.values())), 26)
    counts = {f"{name} (n = {len(x):,})": np.histogram(x.clip(0), edges)[0] for name, x in populations.items()}
    return histograms("Predictive entropy (nats)", edges, counts)
