"""The test images that a run's report shows, and the novelty scores that rejected them."""

from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from pyroset.runs.results import Results

_MAX_SHOWN = 8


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
    """Of a rejected image under the robust recipe: the name of its largest novelty score."""
    pixels: np.ndarray | None
    reconstruction: np.ndarray | None


def example(results: Results, index: int, set_name: str, classes: list[str], score_names: list[str]) -> Example:
    prediction, at = results.prediction, np.searchsorted(results.example_indices, index)
    truth, given = results.truth[index], prediction.class_index[index]
    return Example(
        source=str(results.example_names[at]),
        truth=classes[truth] if truth >= 0 else set_name,
        known=truth >= 0,
        label=classes[given] if given >= 0 else "unknown",
        right=given == truth,
        confidence=prediction.confidence[index],
        top_score=score_names[results.novelty_scores[index].argmax()] if score_names and given < 0 else None,
        pixels=results.example_pixels[at] if len(results.example_pixels) else None,
        reconstruction=results.example_reconstructions[at] if len(results.example_reconstructions) else None,
    )


def of_verdict(
    verdict: str, sets: list[tuple[str, Results]], classes: list[str], score_names: list[str]
) -> list[Example]:
    """Taken from each test set in turn, so that a few mistakes show beside many successes."""
    by_set = [
        [
            example(x, index, name, classes, score_names)
            for index in x.example_indices
            if x.prediction.verdict[index] == verdict
        ]
        for name, x in sets
    ]
    return [x for x in chain.from_iterable(zip_longest(*by_set)) if x is not None][:_MAX_SHOWN]


def rejections_by_score(results: Results) -> list[int]:
    """How many rejected images have each novelty score as their largest."""
    rejected = results.novelty_scores[results.prediction.class_index < 0]
    return np.bincount(rejected.argmax(1), minlength=rejected.shape[1]).tolist()
