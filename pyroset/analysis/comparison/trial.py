"""One seed of a comparison: its features, and the rows that each guide and the baselines give on them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.analysis.comparison.baselines import Baseline, baselines
from pyroset.analysis.comparison.summary import CAUGHT_AT, Row
from pyroset.analysis.fidelity import against_nuts
from pyroset.base.batches import in_batches
from pyroset.base.messages import note, warn
from pyroset.base.torch_state import seeded
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.guides import MAP, NUTS
from pyroset.predictive import bootstrap, metrics
from pyroset.predictive.calibration import Calibration, default_rate
from pyroset.predictive.marginal import Marginal, marginalise
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import HEAD_TITLES
from pyroset.training.fitting import fit_head, fit_heads, head_seed, prepare_training_data
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

R = TypeVar("R")
_BATCH_SIZE, _TIMED_IMAGES, _ENTROPY_BINS, _MAX_PROBES = 256, 2048, 30, 4000


@dataclass(frozen=True, eq=False)
class _Scored:
    """What a row says of one set of images."""

    score: np.ndarray
    known_probs: np.ndarray
    probs: np.ndarray | None = None  # a distance gives none


@dataclass(frozen=True)
class _Cost:
    fit_seconds: float
    images_per_second: float
    nbytes: int


def _timed(work: Callable[[], R]) -> tuple[R, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _nbytes(*modules: nn.Module) -> int:
    return sum(tensor.nbytes for module in modules for tensor in module.state_dict().values())


def _as_lists(measures: bootstrap.Measures) -> dict[str, Any]:
    return {key: x.round(10).tolist() for key, x in measures.items()}


class Trial:
    """The same held-out images set every row's own threshold, so cross-fitting calibrates none.

    Those thresholds still reject unequal shares of the test knowns, so `caught` is taken at an equal one.
    """

    def __init__(
        self, data: Samples, settings: Settings, device: torch.device, module: nn.Module | None, rate: float | None
    ) -> None:
        started, self.settings = time.perf_counter(), settings
        start = set_up(
            data,
            replace(settings, recipe=settings.recipe.without_cross_fitting()),
            device,
            hold_out_test=True,
            module=module,
        )
        self.samples = samples = start.samples.with_parts(test=fair_test(start.samples))
        self.rate, self.caught_at = rate or default_rate(len(samples.part("calibration"))), rate or CAUGHT_AT
        self.data = prepare_training_data(start, settings)
        self.shared_seconds = time.perf_counter() - started
        self.encoder, self.truth = self.data.encoder, class_indices(samples.part("test").labels, samples.classes)
        self.sets = [samples.part("calibration"), samples.part("test"), *samples.unknown_tests.values()]
        self.features = [self.data.exact(images) for images in self.sets]
        self.weights = [bootstrap.image_weights(images) for images in self.sets[1:]]
        n_timed = (
            self.encoder.images_within(16)
            if self.encoder.is_expensive
            else min(_TIMED_IMAGES, 16 * self.encoder.batch_size)
        )
        self.timed_pixels = samples.part("test")[:n_timed].read(self.encoder.frame)

    def guide_rows(self, name: str, settings: Settings) -> list[Row]:
        """The guide with the set head, then its class head alone: the plain Bayesian network."""
        fit = fit_heads(self.data, self.samples, settings)
        model = fit.model
        marginals = [in_batches(model.marginals, features, model.batch_size) for features in self.features]
        scored = [_Scored(x.unknown_score, x.known_probs, x.probs) for x in map(model.decide, marginals)]
        speed = self._throughput(lambda pixels: model.marginals(model.encode(pixels, cached=False)[0])[1].log_probs)
        nbytes = _nbytes(
            *(x for x in model.networks.values() if model.neck.reads_patch_score or x is not model.patch_bank)
        )
        both = self._row(name, "guide", scored, _Cost(sum(fit.seconds.values()), speed, nbytes))
        alone = [x[0].in_float64() for x in marginals]
        return [both, *self._class_head_rows(name, model.class_head, alone, fit.seconds["class_head"])]

    def baseline_rows(self, guide: MAP) -> list[Row]:
        seed = self.settings.seed
        for hint, is_used in (("pool", self.data.neck.has_learnt_pool), ("descriptions", self.data.neck.described)):
            if is_used:
                warn(f"the guides have learnt from the {hint}, which the baselines cannot use")
        fit = partial(fit_head, guide, self.data.class_task, 2, head_seed(seed, "class_head"))
        (class_head, _), head_seconds = _timed(fit)
        probs = [self._class_marginal(class_head, x).in_float64().probs.numpy() for x in self.features]
        rows = []
        for name, build in baselines(self.data, class_head, seed).items():
            with seeded(seed, self.encoder.device):
                baseline, seconds = _timed(build)
            rows.append(self._baseline_row(name, baseline, class_head, probs, head_seconds + seconds))
        return rows

    def fidelity(self, samplers: dict[str, NUTS], entries: dict[str, Settings]) -> dict[str, Any]:
        """By head. The class head is probed on the known test images, and the set head on the unknown ones too."""
        numbers, neck = {}, self.data.neck
        for head, features in (("class_head", self.features[1]), ("set_head", torch.cat(self.features[1:]))):
            if (task := self.data.tasks[head]).head.widths[-1] > 1:
                note(f"sampling the {HEAD_TITLES[head]} with NUTS")
                probes = getattr(in_batches(neck, features[:: 1 + len(features) // _MAX_PROBES], _BATCH_SIZE), head)
                guides = {name: x.guides[head] for name, x in entries.items() if not isinstance(x.guides[head], NUTS)}
                numbers[head], _ = against_nuts(
                    samplers[head], guides, task, probes, head_seed(self.settings.seed, head)
                )
        return numbers

    def _class_marginal(self, class_head: Posterior, features: Tensor) -> Marginal:
        return in_batches(lambda x: marginalise(class_head, self.data.neck.class_inputs(x)), features, _BATCH_SIZE)

    def _classifier_nbytes(self, class_head: Posterior) -> int:
        return _nbytes(self.encoder, self.data.neck.scaler, class_head, *filter(None, [self.data.neck.embedder]))

    def _class_head_rows(self, name: str, head: Posterior, marginals: list[Marginal], seconds: float) -> list[Row]:
        speed = self._throughput(lambda pixels: self._class_marginal(head, self._encode(pixels)).log_probs)
        cost, rows = _Cost(seconds, speed, self._classifier_nbytes(head)), []
        measures = {"entropy": "entropy", "MI": "mutual_information"} if head.draws > 1 else {"entropy": "entropy"}
        for title, measure in measures.items():
            scored = [_Scored(getattr(x, measure).numpy(), x.probs.numpy(), x.probs.numpy()) for x in marginals]
            rows.append(self._row(f"{name} alone, {title}", "alone", scored, cost))
        return rows

    def _baseline_row(
        self, name: str, baseline: Baseline, class_head: Posterior, probs: list[np.ndarray], seconds: float
    ) -> Row:
        def classify_and_score(pixels: np.ndarray) -> Tensor:
            class_head(self.data.neck.class_inputs(features := self._encode(pixels)))
            return baseline(self.encoder.on_device(pixels) if baseline.reads_pixels else features)

        scored = [
            _Scored(baseline.scores(self.data, images, features), x, x if baseline.has_probabilities else None)
            for images, features, x in zip(self.sets, self.features, probs, strict=True)
        ]
        nbytes = _nbytes(*baseline.modules) + self._classifier_nbytes(class_head)
        return self._row(name, "baseline", scored, _Cost(seconds, self._throughput(classify_and_score), nbytes))

    def _encode(self, pixels: np.ndarray) -> Tensor:
        return self.encoder.recall(pixels, cached=False)

    @torch.no_grad()
    def _throughput(self, answer: Callable[[np.ndarray], Tensor]) -> float:
        """Images a second, encoder included: the better of two passes."""
        batches = np.split(self.timed_pixels, range(_BATCH_SIZE, len(self.timed_pixels), _BATCH_SIZE))
        return len(self.timed_pixels) / min(
            _timed(lambda: torch.cat([*map(answer, batches)]).cpu())[1] for _ in range(2)
        )

    def _row(self, name: str, kind: str, scored: list[_Scored], cost: _Cost) -> Row:
        """`scored` has an entry for each of `self.sets`. Each measure but the costs is followed by its replicates."""
        calibration, test, *others = scored
        is_rejected = Calibration.of(calibration.score, self.rate).is_rejected
        (weights, *of_others), correct = self.weights, test.known_probs.argmax(1) == self.truth
        measures = {
            "accuracy": (correct & ~is_rejected(test.score)) @ weights,
            "closed_set_accuracy": correct @ weights,
            "rejected": is_rejected(test.score) @ weights,
        }
        if test.probs is not None:
            measures |= bootstrap.probability_scores(test.probs, self.truth, weights)
            closed_set = bootstrap.probability_scores(test.known_probs, self.truth, weights)
            measures |= {f"closed_set_{key}": x for key, x in closed_set.items()}
        costs = {"fit_seconds": cost.fit_seconds, "images_per_second": cost.images_per_second}
        known, unknown = bootstrap.Scores(test.score, weights), {}
        for set_name, x, of_set in zip(self.samples.unknown_tests, others, of_others, strict=True):
            scores = bootstrap.Scores(x.score, of_set)
            caught = bootstrap.caught(known, scores, self.caught_at)
            separation = bootstrap.separation(known, correct, scores)
            unknown[set_name] = _as_lists(separation | {"rejected": is_rejected(x.score) @ of_set, "caught": caught})
        values = _as_lists(measures) | costs | {"megabytes": cost.nbytes / 1e6}
        row: Row = {"name": name, "kind": kind, "values": values, "unknown": unknown}
        if test.probs is not None:
            row["reliability"] = [x.tolist() for x in metrics.reliability(test.probs, self.truth)]
            sets = zip(["known", *map("unknown: {}".format, unknown)], [test, *others], strict=True)
            row["entropy"] = {key: self._entropy_counts(x.probs) for key, x in sets if x.probs is not None}
        return row

    def _entropy_counts(self, probs: np.ndarray) -> list[int]:
        """In equal bins from 0 to log(K + 1)."""
        most = np.log(len(self.samples.classes) + 1)
        entropy = -(probs * np.log(np.maximum(probs, 1e-300))).sum(1)
        return np.histogram(entropy.clip(0, most), _ENTROPY_BINS, (0, most))[0].tolist()
