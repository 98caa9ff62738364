"""The audit: labelled images, ranked by how likely their label is wrong."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import warn
from pyroset.base.torch_state import seeded
from pyroset.data.groups import assign_folds, evenly_by_class
from pyroset.data.images import Images
from pyroset.data.names import UNKNOWN
from pyroset.data.splits import Splits, class_indices
from pyroset.data.thumbnails import as_file, shrunk
from pyroset.encoders.catalogue import EncoderSettings
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.model.spaces import principal_axes
from pyroset.training.label_noise import label_noise
from pyroset.training.recipes.view_weights import choose_feature_weights

SWAPPED, STRAY, FINE = "looks like another class", "looks like no class", "looks right"
SUSPECT_FROM = 0.2
"""The score from which an image is worth a look, and has a reason other than `FINE`."""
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
    def of(cls, splits: Splits, features: FeatureStore) -> Self:
        """Test images are left out: to correct them by a model's advice would flatter it."""
        images = evenly_by_class(Images.join([splits.train, splits.tuning, splits.calibration]))
        labels, frame = torch.from_numpy(class_indices(images.labels, splits.classes)), features.encoder.frame
        folds = torch.from_numpy(assign_folds(images, _N_FOLDS, np.random.default_rng(0)))
        with seeded(0, features.encoder.device), torch.no_grad():
            swapped, stray, other = label_noise(_points(images, labels, features), labels, folds)
        log_odds = torch.logaddexp(swapped, stray).double()
        scores, order = log_odds.sigmoid().numpy(), log_odds.argsort(descending=True, stable=True).numpy()
        cases = [scores < SUSPECT_FROM, (stray > swapped).numpy()]
        suggested = np.select(cases, [images.labels, UNKNOWN], np.array(splits.classes)[other])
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

    def columns(self) -> dict[str, np.ndarray]:
        """Under their public names."""
        named = {"source": self.names, "label": self.labels, "suggested": self.suggested, "reason": self.reasons}
        return named | {"score": self.scores}


def warn_if_blind(encoder: EncoderSettings) -> None:
    if encoder.learns_labels:
        warn("the supervised encoder has learnt these labels, so the audit misses wrong ones; fit with another encoder")


def _points(images: Images, labels: Tensor, features: FeatureStore) -> Tensor:
    """[N, D] on the CPU: the standardised features, with each view weighed, along their principal axes."""
    encoder, sample = features.encoder, features.at_hand(images[:_SAMPLE])
    scaler = Scaler.fit(sample, share_unit=encoder.features_share_unit)
    weights = choose_feature_weights(scaler(sample[:_WEIGHED_ON]), labels[:_WEIGHED_ON], list(encoder.views.values()))
    axes = principal_axes(scaler(sample) * weights, _AXES)
    return torch.cat([(scaler(features.at_hand(x)) * weights @ axes).cpu() for x in images.batches(_BATCH_SIZE)])
