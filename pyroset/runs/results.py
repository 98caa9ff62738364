"""What a run keeps of its test images, so that reports and diagnostics need neither the data nor a refit."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from pyroset.base.messages import progress
from pyroset.data.images import Images
from pyroset.data.splits import Splits, class_indices
from pyroset.encoders.convolutional import Autoencoder
from pyroset.predictive import metrics
from pyroset.predictive.prediction import VERDICTS, Prediction, combine
from pyroset.training.fitting import Fit

_PER_VERDICT, _MISSES, _THUMBNAIL, _PROBES = 8, 10, 96, 400


@dataclass(frozen=True, eq=False)
class Results:
    """One test set. The arrays that start with `example` hold a few of its images, grey or colour."""

    prediction: Prediction
    point: Prediction
    """The same fit run once with its mean or MAP weights: the paper's "no MC dropout"."""
    truth: np.ndarray
    """[N] Class indices; -1 in an unknown set."""
    evidence: np.ndarray
    """[N, E] Each sign of the robust recipe, in spreads above the median known image, with its head start."""
    example_rows: np.ndarray
    example_names: np.ndarray
    example_pixels: np.ndarray
    """[n, H, W, C]; n is 0 for ready-made features."""
    example_reconstructions: np.ndarray
    """As `example_pixels`; n is 0 unless the encoder is the autoencoder."""
    probe_features: np.ndarray
    """[n, D] The encoder's output for evenly spaced images, for diagnostics."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("prediction", "point"):
            prediction = arrays.pop(name)
            arrays |= {f"{name}.{field.name}": getattr(prediction, field.name) for field in fields(Prediction)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        values: dict[str, Any] = {name: array for name, array in arrays.items() if "." not in name}
        for name in ("prediction", "point"):
            values[name] = Prediction(**{field.name: arrays[f"{name}.{field.name}"] for field in fields(Prediction)})
        return cls(**values)


def confident_misses(prediction: Prediction) -> np.ndarray:
    """Of an unknown set, the most confident miss of each class, most confident first: the paper's Fig. 3."""
    missed = np.flatnonzero(prediction.class_index >= 0)
    missed = missed[np.argsort(-prediction.confidence[missed], kind="stable")]
    return missed[np.sort(np.unique(prediction.class_index[missed], return_index=True)[1])][:_MISSES]


def _spaced(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


@torch.no_grad()
def score_test_sets(fit: Fit, splits: Splits) -> tuple[Results, dict[str, Results]]:
    """The known test images, and each unknown set."""
    model, point = fit.model, fit.point_network()
    network, encoder = model._network, model._network.encoder
    point_held_out = np.sort(point.unknown_scores(encoder.features(splits.calibration)))

    def score(images: Images, truth: np.ndarray) -> Results:
        drawn, single = [], []
        for chunk in progress(list(images.chunks(1024)), "testing"):
            drawn.append(network(features := encoder.features(chunk)))
            single.append(point(features))
        outputs, once = (network.unpack(torch.cat(rows).cpu().numpy()) for rows in (drawn, single))
        prediction = model._decide(outputs, model.reject_rate)
        picks = [_spaced(np.flatnonzero(prediction.verdict == verdict), _PER_VERDICT) for verdict in VERDICTS]
        rows = np.unique(np.concatenate([*picks, confident_misses(prediction)[: _MISSES * (truth[0] < 0)]]))
        pixels = reconstructions = np.zeros((0, 1, 1, 1), np.uint8)
        if encoder.frame is not None:
            pixels = images[rows].read(encoder.frame)
        if isinstance(encoder, Autoencoder):
            reconstructions = encoder.reconstruct(encoder.on_device(pixels)).cpu().numpy()
        return Results(
            prediction,
            combine(once.known, once.membership, model.classes, point_held_out, model.reject_rate),
            truth,
            outputs.evidence,
            rows,
            np.array(images[rows].names(), str),
            _thumbnails(pixels),
            _thumbnails(reconstructions),
            encoder.features(images[_spaced(np.arange(len(images)), _PROBES)]).cpu().numpy(),
        )

    known = score(splits.test, class_indices(splits.test.labels, splits.classes))
    return known, {name: score(images, np.full(len(images), -1)) for name, images in splits.unknown_tests.items()}


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    if max(pixels.shape[1:3]) <= _THUMBNAIL:
        return pixels
    pictures = [Image.fromarray(image.squeeze()) for image in pixels]
    for picture in pictures:
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])


def summarise(known: Results, unknown: dict[str, Results], seen_kinds: tuple[str, ...]) -> dict[str, Any]:
    """`metrics.evaluate` of the draws, and under "point", of the single pass."""

    def of(which: str) -> dict[str, Any]:
        others = {name: getattr(results, which) for name, results in unknown.items()}
        return metrics.evaluate(getattr(known, which), known.truth, others, seen_kinds)

    return of("prediction") | {"point": of("point")}
