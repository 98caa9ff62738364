"""The audit: labelled images, ranked by how likely their label is wrong."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.torch_state import seeded
from pyroset.data.groups import assign_folds, by_value, evenly_by_class
from pyroset.data.names import UNKNOWN
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.data.thumbnails import as_file, shrunk
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.labelling.label_noise import label_noise
from pyroset.model.scores.features import principal_axes
from pyroset.model.view_weights import choose_shares, feature_weights

SWAPPED, STRAY, FINE = "looks like another class", "looks like no class", "looks right"
SUSPECT_FROM = 0.2
"""The score from which an image is worth a look, and has a reason other than `FINE`."""
SURE_FROM = 0.8
"""The score from which a fit sets an image aside. About one right label in a thousand reaches it."""
_N_FOLDS, _SAMPLE, _WEIGHED_ON, _AXES, _BATCH_SIZE, _THUMBNAILS = 10, 2048, 500, 384, 1024, 16


@dataclass(frozen=True, eq=False)
class Audit:
    """[N] each, worst first."""

    names: np.ndarray
    digests: np.ndarray
    labels: np.ndarray
    suggested: np.ndarray
    reasons: np.ndarray
    scores: np.ndarray
    """The probability that the label is wrong."""
    thumbnails: np.ndarray
    """The bytes of a PNG or JPEG file, for the first few. Ready-made features have none."""

    @classmethod
    def of(cls, samples: Samples, features: FeatureStore) -> Self:
        """Test images are left out: to correct them by a model's advice would flatter it."""
        images = evenly_by_class(samples.fitted_on)
        labels, frame = torch.from_numpy(class_indices(images.labels, samples.classes)), features.encoder.overview
        folds = torch.from_numpy(assign_folds(images, _N_FOLDS, np.random.default_rng(0)))
        with seeded(0, features.encoder.device), torch.no_grad():
            swapped, stray, other = label_noise(_points(images, labels, features), labels, folds)
        log_odds = torch.logaddexp(swapped, stray).double()
        scores, order = log_odds.sigmoid().numpy(), log_odds.argsort(descending=True, stable=True).numpy()
        cases = [scores < SUSPECT_FROM, (stray > swapped).numpy()]
        suggested = np.select(cases, [images.labels, UNKNOWN], np.array(samples.classes)[other])
        ranked = images[order]
        return cls(
            names=np.array(ranked.names(), str),
            digests=ranked.digests,
            labels=ranked.labels,
            suggested=suggested[order],
            reasons=np.select(cases, [FINE, STRAY], SWAPPED)[order],
            scores=scores[order],
            thumbnails=np.array([as_file(x) for x in shrunk(ranked[:_THUMBNAILS].read(frame))] if frame else [], bytes),
        )

    @property
    def n_suspects(self) -> int:
        return int((self.reasons != FINE).sum())

    def sure_mistakes(self, samples: Samples) -> np.ndarray:
        """Digests, worst first. A person's own label stands, and a class keeps most of its training images."""
        sure = np.flatnonzero((self.scores >= SURE_FROM) & ~np.isin(self.digests, samples.digests[samples.is_picked]))
        sizes = Counter(samples.train.labels.tolist())
        spared = (sure[x[: (sizes[self.labels[sure[x[0]]]] - 1) // 2]] for x in by_value(self.labels[sure]))
        return self.digests[np.sort(np.concatenate([sure[:0], *spared]))]

    def columns(self) -> dict[str, np.ndarray]:
        """Under their public names."""
        named = {"source": self.names, "label": self.labels, "suggested": self.suggested, "reason": self.reasons}
        return named | {"score": self.scores}


def _points(images: Samples, labels: Tensor, features: FeatureStore) -> Tensor:
    """[N, D] on the CPU: the standardised features, with each view weighed, along their principal axes.

    An encoder that has learnt the labels would vouch for the wrong ones, so the pixels stand in for its features.
    """
    encoder = features.encoder

    def describe(some: Samples) -> Tensor:
        if encoder.learns_labels:
            return encoder.on_device(some.read(encoder.frame)).flatten(1) / 255
        return features.at_hand(some)

    scaler = Scaler.fit(sample := describe(images[:_SAMPLE]), share_unit=encoder.features_share_unit)
    widths = [sample.shape[1]] if encoder.learns_labels else list(encoder.views.values())
    shares = choose_shares(scaled := scaler(sample[:_WEIGHED_ON]), labels[:_WEIGHED_ON], widths)
    weights = feature_weights(scaled, shares, widths)
    axes = principal_axes(scaler(sample) * weights, _AXES)
    return torch.cat([(scaler(describe(x)) * weights @ axes).cpu() for x in images.batches(_BATCH_SIZE)])
