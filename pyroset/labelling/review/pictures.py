"""What the page shows of one image."""

from typing import Any

import numpy as np

from pyroset.analysis.explanation import Explained, sentence
from pyroset.data.thumbnails import as_file
from pyroset.labelling.review.desk import UnderReview
from pyroset.labelling.review.queues import Card
from pyroset.report import heat
from pyroset.report.page import inline

_THUMBNAIL_SIDE, _LARGE_SIDE, _CLASSES_SHOWN = 256, 560, 3


def thumbnail(card: Card) -> bytes:
    """A JPEG."""
    return as_file(heat.at_side(next(card.image.pictures()), _THUMBNAIL_SIDE))


def explanation(current: UnderReview, card: Card) -> dict[str, Any]:
    model, training = current.queues.model, current.training
    explained = Explained.of(model, card.image, training)
    pixels, probs = heat.at_side(next(card.image.pictures()), _LARGE_SIDE), explained.prediction.known_probs[0]
    maps, likeliest = explained.heat_maps, np.argsort(-probs)[: _CLASSES_SHOWN if len(probs) > 1 else 0]
    palette = heat.palette_for(model)
    drawn = heat.overlay(pixels, maps[0], palette) if maps is not None and palette.shows(maps[0]) else None
    return {
        "sentence": sentence(explained, 0),
        "scene": None if (scene := heat.in_scene(card.image, _LARGE_SIDE)) is None else inline(as_file(scene)),
        "picture": inline(as_file(pixels)),
        "heat_map": None if drawn is None else inline(as_file(drawn)),
        "heat_key": None if maps is None else palette.gradient,
        "classes": [(model.classes[index], probs[index]) for index in likeliest],
        "nearest": training
        and [
            {"source": training.names[x], "label": training.labels[x], "picture": inline(training.thumbnails[x])}
            for x in explained.nearest[0]
            if training.names[x] != card.source
        ],
    }
