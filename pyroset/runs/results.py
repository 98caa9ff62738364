"""What a run keeps of its test images, so that reports and diagnostics need neither the data nor a refit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from pyroset.base.messages import progress
from pyroset.base.torch_state import isolated
from pyroset.data import thumbnails
from pyroset.data.groups import by_value
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.model.model import Model
from pyroset.predictive.calibration import VERDICTS, Calibration
from pyroset.predictive.metrics import evaluate
from pyroset.predictive.prediction import Prediction
from pyroset.training.fitting import Fit
from pyroset.training.recipes import TrainingData

_PER_VERDICT, _MISSES, _PROBES, _BATCH_SIZE = 8, 10, 400, 1024
_CONFUSIONS, _PER_CONFUSION = 16, 8
_INSPECTED_SIDE = 192  # of a thumbnail in which a small flaw must show
_none = partial(np.zeros, (0, 0, 0))


@dataclass(frozen=True, eq=False)
class Results:
    """A model's prediction on one set of test images, beside the truth. A run's also keep a few of the images."""

    prediction: Prediction
    truth: np.ndarray
    """[N] Class indices; -1 in an unknown set."""
    point: Any = None
    """The `Prediction` of the same fit run once with its mean or MAP weights: the paper's "no MC dropout"."""
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    """[N or 0] As the data gives them, such as each unknown image's kind of flaw."""
    probe_features: np.ndarray = field(default_factory=_none)
    """[n, D] The encoder's output for evenly spaced images, for diagnostics."""
    example_indices: np.ndarray = field(default_factory=_none)
    example_names: np.ndarray = field(default_factory=_none)
    example_pixels: np.ndarray = field(default_factory=_none)
    """[n, H, W, C], grey or colour; n is 0 for ready-made features."""
    example_reconstructions: np.ndarray = field(default_factory=_none)
    """As `example_pixels`; n is 0 unless the encoder can reconstruct."""
    example_distances: np.ndarray = field(default_factory=_none)
    """[n, h, w] From the patch bank, which the model's heat scale makes heat maps of; n is 0 without one."""

    @property
    def novelty_scores(self) -> np.ndarray:
        return self.prediction.novelty_scores

    def decided_by(self, model: Model) -> Self:
        """With the threshold of a model that was calibrated anew. The single pass, which is not saved, shares it."""
        prediction, point = (x.decided_by(model.conformal, model.classes) for x in (self.prediction, self.point))
        return replace(self, prediction=prediction, point=point)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = dict(vars(self))
        for name in ("prediction", "point"):
            if (prediction := arrays.pop(name)) is not None:
                arrays |= {f"{name}.{key}": x for key, x in prediction.arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """A field that was added since the run was written takes its default, so each new field needs one."""
        values: dict[str, Any] = {key: array for key, array in arrays.items() if "." not in key}
        for name in ("prediction", "point"):
            saved = {key.removeprefix(f"{name}."): x for key, x in arrays.items() if key.startswith(f"{name}.")}
            values[name] = Prediction(**saved) if saved or name == "prediction" else None
        return cls(**values)


def measure(
    model: Model, known: Results, unknown: dict[str, Results], seen_kinds: Sequence[str], left_out: int
) -> dict[str, Any]:
    """What metrics.json holds. `left_out` counts the images that no figure does, since the model had seen them."""

    def share(rule: Calibration, results: Results) -> float | None:
        return float(rule.rejects(results.prediction.p_value).mean()) if len(results.truth) else None

    by_rate = [
        {
            "reject_rate": rate,
            "knowns_rejected": share(rule, known),
            "unknowns_rejected": {k: share(rule, x) for k, x in unknown.items()},
        }
        for rate, rule in model.conformal.at_each().items()
    ]
    measures = evaluate(
        known.prediction, known.truth, {name: x.prediction for name, x in unknown.items()}, tuple(seen_kinds)
    )
    return {
        "reject_rate": model.reject_rate,
        **({"lacks_threshold": True} if model.conformal.lacks_threshold else {}),
        **measures,
        "by_rate": by_rate,
        "left_out": left_out,
        "forecast": model.forecast,
    }


def confident_misses(results: Results) -> np.ndarray:
    """Of an unknown set, the most confident miss of each class, most confident first: the paper's Fig. 3."""
    return _confident_misses(results.prediction, results.example_indices)  # a new threshold may bring other misses


def _confident_misses(prediction: Prediction, among: np.ndarray) -> np.ndarray:
    missed = among[prediction.class_index[among] >= 0]
    missed = missed[np.argsort(-prediction.confidence[missed], kind="stable")]
    return missed[np.sort(np.unique(prediction.class_index[missed], return_index=True)[1])][:_MISSES]


def commonest_confusions(prediction: Prediction, truth: np.ndarray) -> list[np.ndarray]:
    """The known images of each pair of a class and another label, wrong classes before rejections."""
    wrong, given = np.flatnonzero(prediction.class_index != truth), prediction.class_index
    pairs = [wrong[x] for x in by_value(truth[wrong] * prediction.probs.shape[1] + given[wrong])]
    return sorted(pairs, key=lambda x: (given[x[0]] < 0, -len(x)))[:_CONFUSIONS]


def spaced(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)]


def evenly_spaced_probes(n_images: int) -> np.ndarray:
    return spaced(np.arange(n_images), _PROBES)


def score_test_sets(fit: Fit) -> tuple[Results, dict[str, Results]]:
    """The known test images, and each unknown set."""
    with isolated(fit.model.encoder.device), torch.no_grad():
        score, test = partial(_score, fit.model, fit.point_model(), fit.data), fair_test(fit.samples)
        known = score(test, class_indices(test.labels, fit.model.classes))
        return known, {name: score(x, np.full(len(x), -1)) for name, x in fit.samples.unknown_tests.items()}


def _score(model: Model, point_model: Model, data: TrainingData, images: Samples, truth: np.ndarray) -> Results:
    drawn, single, probes, probed = [], [], [], evenly_spaced_probes(len(images))
    for number, batch in enumerate(progress(list(images.batches(_BATCH_SIZE)), "testing")):
        features = data.exact(batch)
        probes.append(features[probed[probed // _BATCH_SIZE == number] % _BATCH_SIZE].cpu())
        drawn.append(model.predict_features(features))
        single.append(point_model.predict_features(features))
    results = Results(Prediction.join(drawn), truth, Prediction.join(single), probe_features=torch.cat(probes).numpy())
    results = with_examples(results, model, images)
    if data.patches:
        distances = data.patches.distances(images[results.example_indices]).cpu().numpy()
        results = replace(results, example_distances=distances)
    return results


def with_examples(results: Results, model: Model, images: Samples) -> Results:
    """With the labels of its `images`, and a few of them to show."""
    encoder, examples = model.encoder, images[indices := _pick_examples(results.prediction, results.truth)]
    kept: dict[str, Any] = {"example_indices": indices, "example_names": np.array(examples.names(), str)}
    if encoder.frame is not None:
        side = _INSPECTED_SIDE if model.neck.reads_patch_score else thumbnails.SIDE
        kept["example_pixels"] = thumbnails.shrunk(pixels := examples.read(encoder.overview), side)
    if encoder.can_reconstruct:
        with isolated(encoder.device), torch.no_grad():
            decoded = encoder.reconstruct(encoder.on_device(pixels))
        kept["example_reconstructions"] = thumbnails.shrunk(decoded.cpu().numpy())
    return replace(results, labels=images.labels, **kept)


def _pick_examples(prediction: Prediction, truth: np.ndarray) -> np.ndarray:
    """Indices, in rising order: a few images of each verdict, and an unknown set's worst misses or else mistakes."""
    picks = [spaced(np.flatnonzero(prediction.verdict == verdict), _PER_VERDICT) for verdict in VERDICTS]
    if truth[0] < 0:
        picks.append(_confident_misses(prediction, np.arange(len(prediction))))
    else:
        picks += [spaced(x, _PER_CONFUSION) for x in commonest_confusions(prediction, truth)]
    return np.unique(np.concatenate(picks))
