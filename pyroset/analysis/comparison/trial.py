"""One seed of a comparison: its features, and the rows that each guide and the baselines give on them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.analysis.comparison.baselines import BANK, BASELINES, Material
from pyroset.base.devices import seeded
from pyroset.data.splits import Splits, class_indices
from pyroset.encoders.pretrained import Pretrained
from pyroset.guides import MAP, Guide
from pyroset.predictive import metrics
from pyroset.predictive.conformal import default_rate, p_values
from pyroset.predictive.prediction import Marginal, marginalise
from pyroset.training.fitting import fit_head, fit_heads, prepare_features
from pyroset.training.settings import Settings

R = TypeVar("R")
Row = dict[str, Any]
_CHUNK, _TIMED_IMAGES, _ENTROPY_BINS = 256, 2048, 30


@dataclass(frozen=True, eq=False)
class _Scored:
    """What a row says of one set of images."""

    score: np.ndarray
    known_probs: np.ndarray
    probs: np.ndarray | None = None  # a distance gives none


def _timed(work: Callable[[], R]) -> tuple[R, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _bytes(*modules: nn.Module) -> int:
    return sum(tensor.nbytes for module in modules for tensor in module.state_dict().values())


class Trial:
    """Every row rejects by its own conformal threshold at one rate, so that shares rejected can be compared."""

    def __init__(self, splits: Splits, settings: Settings, device: torch.device) -> None:
        self.splits, self.settings = splits, settings
        self.rate = settings.reject_rate or default_rate(len(splits.calibration))
        self.prepared, self.shared_seconds = _timed(lambda: prepare_features(splits, settings, device))
        self.encoder, self.truth = self.prepared.encoder, class_indices(splits.test.labels, splits.classes)
        evidence = self.prepared.evidence
        self.trunk_bytes = _bytes(self.encoder, self.prepared.scaler, *([evidence.embedder] if evidence else []))
        self.sets = [splits.calibration, splits.test, *splits.unknown_tests.values()]
        self.features = [self.encoder.features(images) for images in self.sets]
        small = not isinstance(self.encoder, Pretrained)  # a large network is too slow to time on many images
        self.timed = self.encoder.on_device(
            splits.test[: min(_TIMED_IMAGES, 16 * self.encoder.rows if small else 16)].read(self.encoder.frame)
        )

    def guide_rows(self, name: str, settings: Settings) -> list[Row]:
        """The guide with the set head, then its class head alone: the plain Bayesian network."""
        fit = fit_heads(self.prepared, self.splits, settings)
        model, network = fit.model, fit.model._network
        outputs = [network.outputs(features) for features in self.features]
        predictions = [model._decide(output, self.rate) for output in outputs]
        both = [_Scored(x.unknown_score, x.known_probs, x.probs) for x in predictions]
        speed = self._throughput(lambda _, features: network(features))
        rows = [self._row(name, "guide", both, sum(fit.seconds.values()), speed, _bytes(network))]
        speed = self._throughput(
            lambda _, features: marginalise(network.class_head, self.prepared.class_inputs(features))
        )
        size = self.trunk_bytes + _bytes(network.class_head)
        for title, measure in (("entropy", "entropy"), ("MI", "mutual_information")):
            if measure == "entropy" or network.class_head.draws > 1:
                alone = [_Scored(getattr(x.known, measure), x.known.probs, x.known.probs) for x in outputs]
                rows.append(self._row(f"{name} alone, {title}", "alone", alone, fit.seconds["class_head"], speed, size))
        return rows

    def baseline_rows(self) -> list[Row]:
        encoder, inputs = self.encoder, self.prepared.class_inputs
        seed, train = self.settings.seed, self.splits.train
        guide = MAP(**{field.name: getattr(self.settings.guide, field.name) for field in fields(Guide)})
        (head, _), head_seconds = _timed(lambda: fit_head(guide, self.prepared.class_task, 2, 2 * seed))
        bank = train[np.random.default_rng(seed).permutation(len(train))[:BANK]]
        labels = encoder.on_device(class_indices(bank.labels, self.splits.classes))
        material = Material(self.prepared, head, encoder.features(bank), labels)
        probs = [Marginal.unpack(marginalise(head, inputs(x)).cpu().numpy()).probs for x in self.features]
        rows = []
        for name, build in BASELINES.items():
            with seeded(seed, encoder.device):
                baseline, seconds = _timed(lambda build=build: build(material))  # type: ignore[misc]
            if baseline is None:
                continue
            scored = []
            for images, features, known in zip(self.sets, self.features, probs, strict=True):
                pairs = zip(images.chunks(_CHUNK), features.split(_CHUNK), strict=True)
                read = name == "reconstruction"
                scores = [baseline.score(encoder.on_device(x.read(encoder.frame)) if read else f, f) for x, f in pairs]
                scored.append(_Scored(torch.cat(scores).cpu().numpy(), known))
            if name.startswith("max"):
                scored = [replace(x, probs=x.known_probs) for x in scored]
            speed = self._throughput(lambda values, x, b=baseline: (head(inputs(x)), b.score(values, x))[1])  # type: ignore[misc]
            size = baseline.size + self.trunk_bytes + _bytes(head)
            rows.append(self._row(name, "baseline", scored, head_seconds + seconds, speed, size))
        return rows

    @torch.no_grad()
    def _throughput(self, after_encoding: Callable[[Tensor, Tensor], Tensor]) -> float:
        """Images a second, encoder included: the better of two passes."""

        def once() -> None:
            torch.cat([after_encoding(x, self.encoder.encode(x)) for x in self.timed.split(_CHUNK)], 0).cpu()

        return len(self.timed) / min(_timed(once)[1] for _ in range(2))

    def _row(self, name: str, kind: str, scored: list[_Scored], seconds: float, speed: float, size: int) -> Row:
        calibration, test, *others = scored
        held_out, correct = np.sort(calibration.score), test.known_probs.argmax(1) == self.truth
        rejected = p_values(held_out, test.score) <= self.rate
        values = {
            "accuracy": (correct & ~rejected).mean(),
            "closed_set_accuracy": correct.mean(),
            "rejected": rejected.mean(),
        }
        values |= {} if test.probs is None else metrics.probability_scores(test.probs, self.truth)
        values |= {"fit_seconds": seconds, "images_per_second": speed, "megabytes": size / 1e6}
        unknown = {
            set_name: metrics.separation(test.score, correct, other.score)
            | {"rejected": float((p_values(held_out, other.score) <= self.rate).mean())}
            for set_name, other in zip(self.splits.unknown_tests, others, strict=True)
        }
        row = {
            "name": name,
            "kind": kind,
            "values": {key: float(x) for key, x in values.items()},
            "unknown": unknown,
        }
        if test.probs is not None:
            row["reliability"] = [x.tolist() for x in metrics.reliability(test.probs, self.truth)]
            sets = zip(["known", *map("unknown: {}".format, unknown)], scored[1:], strict=True)
            row["entropy"] = {key: self._entropy_counts(x.probs) for key, x in sets if x.probs is not None}
        return row

    def _entropy_counts(self, probs: np.ndarray) -> list[int]:
        """In equal bins from 0 to log(K + 1)."""
        most = np.log(len(self.splits.classes) + 1)
        entropy = -(probs * np.log(np.maximum(probs, 1e-300))).sum(1)
        return np.histogram(entropy.clip(0, most), _ENTROPY_BINS, (0, most))[0].tolist()
