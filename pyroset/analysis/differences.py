"""How an image differs from a class, in a person's terms: its colours, its texture, its shape, or one place."""

import re

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pyroset.model.neck import Neck
from pyroset.model.scores.base import view_and_kind
from pyroset.model.scores.mahalanobis import Mahalanobis

_STANDS_OUT, _MAX_WAYS = 1.0, 2  # the first in standard deviations of the known images
_MORE_OF_A_COLOUR = 0.1  # of the picture
_MUCH = 0.4  # of the places
_EARLY_LAYER = re.compile(r"(block|stage) \d+ ")
_HUES = (
    ["red"] * 2 + ["orange"] + ["yellow"] * 2 + ["green"] * 7 + ["blue"] * 6 + ["purple"] * 3 + ["pink"] * 2 + ["red"]
)
# As `Colour` counts: the greys, and then each hue at three saturations, each dark, dim and bright.
_BINS = [
    "black",
    "grey",
    "white",
    *(x for hue in _HUES for x in ["black", "brown" if hue == "orange" else hue, hue] * 3),
]
_PLACES = [["top left", "top", "top right"], ["left", "centre", "right"], ["bottom left", "bottom", "bottom right"]]


def in_what_ways(neck: Neck, features: Tensor, classes: np.ndarray) -> list[list[str]]:
    """For each image, the views in which it lies far from the mean of its class [N], as phrases, the farthest first."""
    found: list[list[tuple[float, str]]] = [[] for _ in features]
    spaces, rows = neck.in_spaces(features) if neck.spaces else [], np.arange(len(features))
    for number, (name, score, reads) in enumerate(zip(neck.score_names, neck.scores, neck.score_inputs, strict=False)):
        view = view_and_kind(name)[0]
        if not isinstance(score, Mahalanobis) or not isinstance(reads, int):
            continue
        points, space = spaces[reads].points, spaces[reads].space
        distances = score.of_squared(spaces[reads].to_class_means()[rows, classes], spaces[reads])
        for row, gap in enumerate(((distances - neck.score_centre[number]) / neck.score_scale[number]).tolist()):
            if gap > _STANDS_OUT and view == "colour":
                found[row].append((gap, _in_colours(points[row], space.mean_of(classes[row]))))
            elif gap > _STANDS_OUT:
                found[row].append((gap, "its texture" if _EARLY_LAYER.match(view) else "its shape or pattern"))
    return [list(dict.fromkeys(phrase for _, phrase in sorted(x, reverse=True)))[:_MAX_WAYS] for x in found]


def _in_colours(own: Tensor, typical: Tensor) -> str:
    """From the second half of each view, which is of the picture's centre, and holds the roots of the shares."""
    of_own, of_typical = (F.normalize(x[len(_BINS) :], dim=0).square().cpu().numpy() for x in (own, typical))
    gains = {name: (of_own - of_typical)[np.equal(_BINS, name)].sum() for name in dict.fromkeys(_BINS)}
    more, less = max(gains, key=gains.__getitem__), min(gains, key=gains.__getitem__)
    said = [f"{word} {name}" for word, name in (("more", more), ("less", less)) if abs(gains[name]) > _MORE_OF_A_COLOUR]
    return f"its colours ({', '.join(said)})" if said else "its colours"


def where_it_is_odd(heat: np.ndarray) -> str:
    """A sentence, from a heat map [h, w] that is outlined above 1."""
    if heat.max() <= 1:
        return "No one place stands out."
    if (heat > 1).mean() > _MUCH:
        return "Much of it is unlike anything in the training images."
    row, column = (
        int(3 * (x + 0.5) / n) for x, n in zip(divmod(heat.argmax(), heat.shape[1]), heat.shape, strict=True)
    )
    return f"The outlined place at the {_PLACES[row][column]} is unlike any in the training images."
