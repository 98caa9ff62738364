"""A test set as a run's report shows it: a few of its images, and its rejections by class and by novelty score."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, compress, zip_longest
from typing import Any

import numpy as np
import torch

from pyroset.data.thumbnails import as_picture
from pyroset.model.patch_bank import HeatScale
from pyroset.predictive.posterior import PoolMaximum, SoftMaximum
from pyroset.report import heat
from pyroset.runs.results import Results, commonest_confusions, confident_misses, spaced

_MAX_SHOWN, _MIN_HEAT_SIDE = 8, 128
Counts = dict[str, int]
"""Of one class: its `images` and those `rejected`, as a run's record counts its calibration images."""


@dataclass(frozen=True, eq=False)
class Example:
    source: str
    truth: str
    known: bool
    label: str
    right: bool
    confidence: float
    top_score: str | None
    """Of a rejected image under the robust recipe: the name of the novelty score that counted most."""
    pixels: np.ndarray | None
    reconstruction: np.ndarray | None


class ShownSet:
    def __init__(self, name: str, results: Results, record: dict[str, Any]) -> None:
        self.name, self.results = name, results
        self.title = f"{name} (seen kind)" if name in record["seen_kinds"] else name
        self.rejected = results.prediction.class_index < 0
        self.verdicts = Counter(results.prediction.verdict.tolist())
        self.has_kinds = len(np.unique(results.labels)) > 1 and "" not in results.labels
        """Whether its images have classes of their own, such as kinds of flaw."""
        if_unknown = results.labels if self.has_kinds else name
        self._truths = np.where(results.truth >= 0, np.take(record["classes"], results.truth), if_unknown).tolist()
        self._top_scores = _top_scores(results, record["score_names"], record["score_weights"])
        self.by_score = Counter(self._top_scores.values())
        """How many of the rejected images have each novelty score as their largest."""
        self.misses = [self.example(index) for index in confident_misses(results)]

    def example(self, index: int) -> Example:
        """`index` is among the `example_indices`."""
        results, prediction = self.results, self.results.prediction
        at = np.searchsorted(results.example_indices, index)
        return Example(
            source=str(results.example_names[at]),
            truth=self._truths[index],
            known=results.truth[index] >= 0,
            label=str(prediction.label[index]),
            right=prediction.class_index[index] == results.truth[index],
            confidence=prediction.probs[index, prediction.class_index[index]],
            top_score=self._top_scores.get(index),
            pixels=results.example_pixels[at] if len(results.example_pixels) else None,
            reconstruction=results.example_reconstructions[at] if len(results.example_reconstructions) else None,
        )

    def with_heat_maps(self, scale: HeatScale, *, rejected: bool) -> list[tuple[Example, np.ndarray | None]]:
        """Of its rejected images or of its accepted ones, from the lowest unknown score to the highest."""
        results, indices, found = self.results, self.results.example_indices, []
        places = np.flatnonzero(self.rejected[indices] == rejected)[: len(results.example_distances)]
        for at in spaced(places[results.prediction.unknown_score[indices[places]].argsort()], _MAX_SHOWN):
            picture = as_picture(results.example_pixels[at])
            pixels = heat.at_side(picture, max(_MIN_HEAT_SIDE, *picture.size))
            heat_map = scale(results.example_distances[at])
            drawn = heat.overlay(pixels, heat_map, heat.SCALED) if heat.SCALED.shows(heat_map) else None
            found.append((self.example(indices[at]), drawn))
        return found

    def confusions(self) -> list[tuple[str, str, int, list[Example]]]:
        """The true class, the label given, how often, and those of the images that the run kept."""
        results = self.results
        return [
            (
                self._truths[x[0]],
                results.prediction.label[x[0]],
                len(x),
                list(map(self.example, np.intersect1d(x, results.example_indices)[:_MAX_SHOWN])),
            )
            for x in commonest_confusions(results.prediction, results.truth)
        ]

    def by_class(self) -> dict[str, Counts]:
        images, rejected = Counter(self._truths), Counter(compress(self._truths, self.rejected))
        return {name: {"images": images[name], "rejected": rejected[name]} for name in sorted(images)}


def _top_scores(results: Results, names: list[str], weights: list[dict[str, float]] | None) -> dict[int, str]:
    """For each rejected image, the novelty score that has the largest part in the set head's odds."""
    terms = results.novelty_scores
    if weights is not None:
        x = {key: torch.tensor([[row[key] for row in weights]]) for key in ("slope", "mean")}
        mean = {"slope": x["slope"], "log_weight": x["mean"].log(), "gain": torch.ones(1), "bias": torch.zeros(1)}
        of_pool = {key: torch.tensor([weights[-1][key]]) for key in ("pool_bias", "gain") if key in weights[-1]}
        layer = PoolMaximum(**mean | of_pool, share=torch.zeros(1)) if of_pool else SoftMaximum(**mean)
        terms = layer.parts(torch.from_numpy(terms))[0].numpy()
    rejected = np.flatnonzero(results.prediction.class_index < 0).tolist()
    return {index: names[terms[index].argmax()] for index in rejected} if names else {}


def of_verdict(verdict: str, sets: list[ShownSet]) -> list[Example]:
    """Taken from each test set in turn, so that a few mistakes show beside many successes."""
    by_set = (
        [x.example(index) for index in x.results.example_indices if x.results.prediction.verdict[index] == verdict]
        for x in sets
    )
    return [x for x in chain.from_iterable(zip_longest(*by_set)) if x is not None][:_MAX_SHOWN]
