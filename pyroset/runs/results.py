"""What a run keeps of its test images, so that reports and diagnostics need neither the data nor a refit."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import torch

from pyroset.base.batches import Concatenation
from pyroset.base.messages import progress
from pyroset.base.torch_state import isolated
from pyroset.data import thumbnails
from pyroset.data.samples import Samples
from pyroset.data.splits import Splits, class_indices
from pyroset.encoders.base import Encoder
from pyroset.model.fitted import FittedModel
from pyroset.model.network import Outputs
from pyroset.predictive import metrics
from pyroset.predictive.decision import VERDICTS
from pyroset.predictive.prediction import Prediction
from pyroset.training.fitting import Fit
from pyroset.training.recipes import TrainingData

_PER_VERDICT, _MISSES, _PROBES = 8, 10, 400
_INSPECTED_SIDE = 192  # of a thumbnail in which a small flaw must show


@dataclass(frozen=True, eq=False)
class Results:
    """One test set. The arrays that start with `example` hold a few of its images, grey or colour."""

    prediction: Prediction
    point: Prediction
    """The same fit run once with its mean or MAP weights: the paper's "no MC dropout"."""
    truth: np.ndarray
    """[N] Class indices; -1 in an unknown set."""
    novelty_scores: np.ndarray
    """[N, S] Standardised. S is 0 under the paper's recipe."""
    example_indices: np.ndarray
    example_names: np.ndarray
    example_pixels: np.ndarray
    """[n, H, W, C]; n is 0 for ready-made features."""
    example_reconstructions: np.ndarray
    """As `example_pixels`; n is 0 unless the encoder can reconstruct."""
    probe_features: np.ndarray
    """[n, D] The encoder's output for evenly spaced images, for diagnostics."""
    example_distances: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0), np.float32))
    """[n, h, w] From the patch bank, which the model's heat scale makes heat maps of; n is 0 without one."""
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    """[N] As the data gives them, such as each unknown image's kind of flaw. N is 0 in format 1."""

    def decided_by(self, model: FittedModel) -> Self:
        """With the threshold of a model that was calibrated anew. The single pass, which is not saved, shares it."""
        return replace(self, prediction=model.decide_again(self.prediction), point=model.decide_again(self.point))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {x.name: getattr(self, x.name) for x in fields(self)}
        for name in ("prediction", "point"):
            prediction = arrays.pop(name)
            arrays |= {f"{name}.{x.name}": getattr(prediction, x.name) for x in fields(Prediction)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """A field that was added since the run was written takes its default, so each new field needs one."""
        values: dict[str, Any] = {key: array for key, array in arrays.items() if "." not in key}
        for name in ("prediction", "point"):
            saved = {key.removeprefix(f"{name}."): x for key, x in arrays.items() if key.startswith(f"{name}.")}
            values[name] = Prediction(**saved)
        return cls(**values)


def confident_misses(results: Results) -> np.ndarray:
    """Of an unknown set, the most confident miss of each class, most confident first: the paper's Fig. 3."""
    return _confident_misses(results.prediction, results.example_indices)  # a new threshold may bring other misses


def _confident_misses(prediction: Prediction, among: np.ndarray) -> np.ndarray:
    missed = among[prediction.class_index[among] >= 0]
    missed = missed[np.argsort(-prediction.confidence[missed], kind="stable")]
    return missed[np.sort(np.unique(prediction.class_index[missed], return_index=True)[1])][:_MISSES]


def spaced(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)]


def evenly_spaced_probes(n_images: int) -> np.ndarray:
    return spaced(np.arange(n_images), _PROBES)


def score_test_sets(fit: Fit, splits: Splits) -> tuple[Results, dict[str, Results]]:
    """The known test images, and each unknown set."""
    with isolated(fit.model.encoder.device), torch.no_grad():
        models = fit.model, fit.point_model()
        known = _score(*models, fit.data, test := splits.tested, class_indices(test.labels, splits.classes))
        return known, {
            name: _score(*models, fit.data, x, np.full(len(x), -1)) for name, x in splits.unknown_tests.items()
        }


def _score(
    model: FittedModel, point_model: FittedModel, data: TrainingData, images: Samples, truth: np.ndarray
) -> Results:
    encoder = model.encoder
    drawn, single = Concatenation[Outputs](len(images)), Concatenation[Outputs](len(images))
    probed, probes = evenly_spaced_probes(len(images)), []
    for batch in progress(list(images.batches(1024)), "testing"):
        features, places = data.exact(batch), probed - len(drawn)
        probes.append(features[places[(places >= 0) & (places < len(batch))]].cpu())
        drawn.append(model.network.outputs(features), len(batch))
        single.append(point_model.network.outputs(features), len(batch))
    prediction = model.decide(drawn.joined(), model.reject_rate)
    examples = _pick_examples(prediction, is_unknown_set=truth[0] < 0)
    pixels, reconstructions = _pictures(encoder, images[examples])
    return Results(
        prediction=prediction,
        point=point_model.decide(single.joined(), model.reject_rate),
        truth=truth,
        labels=images.labels,
        novelty_scores=drawn.joined().novelty_scores.cpu().numpy(),
        example_indices=examples,
        example_names=np.array(images[examples].names(), str),
        example_pixels=thumbnails.shrunk(
            pixels, _INSPECTED_SIDE if model.network.neck.reads_patch_score else thumbnails.SIDE
        ),
        example_reconstructions=thumbnails.shrunk(reconstructions),
        probe_features=torch.cat(probes).numpy(),
        example_distances=data.patches.distances(images[examples]).cpu().numpy()
        if data.patches
        else np.zeros((0, 0, 0)),
    )


def _pick_examples(prediction: Prediction, is_unknown_set: bool) -> np.ndarray:
    """Indices, in rising order: a few images of each verdict, and an unknown set's worst misses."""
    picks = [spaced(np.flatnonzero(prediction.verdict == verdict), _PER_VERDICT) for verdict in VERDICTS]
    if is_unknown_set:
        picks.append(_confident_misses(prediction, np.arange(len(prediction))))
    return np.unique(np.concatenate(picks))


def _pictures(encoder: Encoder, images: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The images as the encoder sees them, and its reconstructions. Either is empty if there is no such thing."""
    pixels = reconstructions = np.zeros((0, 1, 1, 1), np.uint8)
    if encoder.frame is not None:
        pixels = images.read(encoder.frame)
    if encoder.can_reconstruct:
        reconstructions = encoder.reconstruct(encoder.on_device(pixels)).cpu().numpy()
    return pixels, reconstructions


def summarise(known: Results, unknown: dict[str, Results], seen_kinds: tuple[str, ...]) -> dict[str, Any]:
    """`metrics.evaluate` of the draws, and under "point", of the single pass."""

    def of(which: str) -> dict[str, Any]:
        others = {name: getattr(results, which) for name, results in unknown.items()}
        return metrics.evaluate(getattr(known, which), known.truth, others, seen_kinds)

    return of("prediction") | {"point": of("point")}
