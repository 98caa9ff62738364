"""What every recipe is, and what it hands to the guides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, Self

from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.base.torch_state import seeded
from pyroset.data.images import Images
from pyroset.data.splits import Splits
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides.head import Head
from pyroset.model.fitted import FittedModel
from pyroset.model.neck import Neck

_SCALER_IMAGES = 8192
_TINY_HEAD = 50_000  # weights


@dataclass(frozen=True, eq=False)
class HeadTask:
    """One head's architecture and training set: `inputs` [N, widths[0]], and `labels` [N] below widths[-1]."""

    inputs: Tensor
    labels: Tensor
    widths: tuple[int, ...]
    input_dropout: float = 0.0
    lr_multiplier: float = 1.0
    """A few weights that must grow large get nowhere at a wide layer's learning rate."""

    def head(self, prior_scale: float) -> Head:
        return Head(self.widths, prior_scale, self.input_dropout)

    def on_best_device(self) -> Self:
        """A tiny head moves to the CPU: Pyro reads the loss at every step, and a GPU would only add that wait."""
        if sum(a * b for a, b in pairwise(self.widths)) > _TINY_HEAD:
            return self
        return replace(self, inputs=self.inputs.to(CPU), labels=self.labels.to(CPU))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All the work that guides share."""

    features: FeatureStore
    neck: Neck
    class_task: HeadTask
    set_task: HeadTask
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Of each network that was trained on the way."""

    @property
    def encoder(self) -> Encoder:
        return self.features.encoder


@dataclass(frozen=True)
class Recipe(ABC):
    """No recipe depends on the guide, or trains on the calibration images."""

    name: ClassVar[str]

    def check_splits(self, splits: Splits) -> None:  # noqa: B027
        """Refuse, before any training, data that the recipe cannot use."""

    def check_model(self, model: FittedModel, splits: Splits, calibration_scores: Tensor) -> None:  # noqa: B027
        """Warn of what is wrong with the result. The scores are in the order of `splits.calibration`."""

    @abstractmethod
    def default_reject_rate(self, n_calibration: int) -> float | None:
        """None rejects by the argmax of Eq. 4."""

    def prepare(self, encoder: Encoder, splits: Splits, seed: int) -> TrainingData:
        """Fit the neck, and make each head's training set."""
        with seeded(seed, encoder.device):
            features = FeatureStore(encoder)
            tested = Images.join([splits.calibration, splits.test, *splits.unknown_tests.values()])
            features.prepare(Images.join([splits.train, splits.tuning, splits.negatives]), exact=tested)
            sample = splits.train[splits.train.digests.argsort()[:_SCALER_IMAGES]]
            scaler = Scaler.fit(features.for_training(sample), share_unit=encoder.features_share_unit)
            first_view_width = next(iter(encoder.views.values()))  # the last layer, which tells classes apart best
            return self._prepare(features, scaler.favouring(first_view_width), splits)

    @abstractmethod
    def _prepare(self, features: FeatureStore, scaler: Scaler, splits: Splits) -> TrainingData: ...
