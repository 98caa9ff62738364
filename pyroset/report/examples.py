"""The test images that a run's report shows, and the novelty scores that rejected them."""

from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np

from pyroset.data.thumbnails import as_picture
from pyroset.model.patch_bank import HeatScale
from pyroset.report import heat
from pyroset.runs.results import Results, spaced

_MAX_SHOWN, _MIN_HEAT_SIDE = 8, 128


@dataclass(frozen=True)
class Scores:
    """A run's novelty scores. In format 1 they have no `weights`, and all count alike."""

    names: list[str]
    weights: list[dict[str, float]] | None

    def largest(self, values: np.ndarray) -> np.ndarray:
        """[N, S] to [N]: the index of the score that has the largest term in the set head's soft maximum."""
        if self.weights is not None:
            slope, weight = (np.array([x[key] for x in self.weights]) for key in ("slope", "mean"))
            values = slope * values + np.log(weight + 1e-30)
        return values.argmax(1)


@dataclass(frozen=True, eq=False)
class Example:
    source: str
    truth: str
    """The class of a known image, else the name of its set."""
    known: bool
    label: str
    right: bool
    confidence: float
    top_score: str | None
    """Of a rejected image under the robust recipe: the name of the novelty score that counted most."""
    pixels: np.ndarray | None
    reconstruction: np.ndarray | None
    overlay: np.ndarray | None = None
    """The pixels under their heat map."""


def has_kinds(unknown: Results) -> bool:
    """Whether an unknown set's images have classes of their own."""
    return len(np.unique(unknown.labels)) > 1 and "" not in unknown.labels


def example(results: Results, index: int, set_name: str, classes: list[str], scores: Scores) -> Example:
    prediction, at = results.prediction, np.searchsorted(results.example_indices, index)
    truth, given = results.truth[index], prediction.class_index[index]
    return Example(
        source=str(results.example_names[at]),
        truth=classes[truth] if truth >= 0 else str(results.labels[index]) if has_kinds(results) else set_name,
        known=truth >= 0,
        label=classes[given] if given >= 0 else "unknown",
        right=given == truth,
        confidence=prediction.confidence[index],
        top_score=scores.names[scores.largest(results.novelty_scores[[index]])[0]]
        if scores.names and given < 0
        else None,
        pixels=results.example_pixels[at] if len(results.example_pixels) else None,
        reconstruction=results.example_reconstructions[at] if len(results.example_reconstructions) else None,
    )


def of_verdict(verdict: str, sets: list[tuple[str, Results]], classes: list[str], scores: Scores) -> list[Example]:
    """Taken from each test set in turn, so that a few mistakes show beside many successes."""
    by_set = [
        [
            example(x, index, name, classes, scores)
            for index in x.example_indices
            if x.prediction.verdict[index] == verdict
        ]
        for name, x in sets
    ]
    return [x for x in chain.from_iterable(zip_longest(*by_set)) if x is not None][:_MAX_SHOWN]


def with_heat_maps(
    results: Results, set_name: str, classes: list[str], scores: Scores, scale: HeatScale, *, rejected: bool
) -> list[Example]:
    """Of a set's rejected images or of its accepted ones, from the lowest unknown score to the highest."""
    prediction, indices = results.prediction, results.example_indices
    places = np.flatnonzero((prediction.class_index[indices] < 0) == rejected)
    places = places[prediction.unknown_score[indices[places]].argsort()]
    found = []
    for at in spaced(places, _MAX_SHOWN):
        picture = as_picture(results.example_pixels[at])
        pixels = heat.at_side(picture, max(_MIN_HEAT_SIDE, *picture.size))
        drawn = heat.overlay(pixels, scale(results.example_distances[at]), heat.SCALED)
        found.append(replace(example(results, indices[at], set_name, classes, scores), overlay=drawn))
    return found


def rejections_by_score(results: Results, scores: Scores) -> list[int]:
    """How many rejected images have each novelty score as their largest."""
    rejected = results.novelty_scores[results.prediction.class_index < 0]
    return np.bincount(scores.largest(rejected), minlength=rejected.shape[1]).tolist()
