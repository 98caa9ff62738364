"""What every recipe is, and what it hands to the guides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import ClassVar, NamedTuple, Self

from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.devices import CPU
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import Dataset
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import HoldOut, Splits
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides.head import Head
from pyroset.model.neck import Neck
from pyroset.model.patch_bank import HeatScale
from pyroset.training.recipes.cross_fitting import Rehearsal
from pyroset.training.recipes.patch_scores import FittedBank

_SCALER_IMAGES = 8192
_TINY_HEAD = 50_000  # weights


@dataclass(frozen=True, eq=False)
class HeadTask:
    """One head's architecture and training set: `inputs` [N, D] and `labels` [N]."""

    inputs: Tensor
    labels: Tensor
    head: Head
    """The guide sets its prior scale."""
    lr_multiplier: float = 1.0
    """A few weights that must grow large get nowhere at a wide layer's learning rate."""

    def on_best_device(self) -> Self:
        """A tiny head moves to the CPU: Pyro reads the loss at every step, and a GPU would only add that wait."""
        if sum(map(prod, self.head.shapes)) > _TINY_HEAD:
            return self
        return replace(self, inputs=self.inputs.to(CPU), labels=self.labels.to(CPU))


class Calibration(NamedTuple):
    inputs: Tensor
    """[n, width] Of the set head."""
    images: Samples
    class_inputs: Tensor | None = None
    """[n, width] Of the class head, if the model never saw the images."""
    class_support: Tensor | None = None
    """[n, K] Otherwise. It is then out of fold, as `inputs` are."""

    @classmethod
    def held_out(cls, exact: Callable[[Samples], Tensor], neck: Neck, splits: Splits) -> Self:
        inputs = in_batches(neck, exact(splits.calibration), 256)
        return cls(inputs.set_head, splits.calibration, class_inputs=inputs.class_head)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All the work that guides share."""

    features: FeatureStore
    neck: Neck
    class_task: HeadTask
    set_task: HeadTask
    calibration: Calibration
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Of each network that was trained on the way."""
    rehearsals: list[Rehearsal] = field(default_factory=list)
    """What `set_task` was made from, if that was cross-fitting."""
    patches: FittedBank | None = None
    heat_scale: HeatScale | None = None
    set_aside: Samples = NO_SAMPLES
    """Known images that took no part, since the audit is sure that their label is wrong."""

    def exact(self, images: Samples) -> Tensor:
        """What the network takes, as `predict` computes it."""
        return (self.patches if self.patches and self.neck.reads_patch_score else self.features).exact(images)

    @property
    def encoder(self) -> Encoder:
        return self.features.encoder

    @property
    def tasks(self) -> dict[str, HeadTask]:
        return {"class_head": self.class_task, "set_head": self.set_task}


@dataclass(frozen=True)
class Recipe(ABC):
    """Its fields are its settings. No recipe depends on the guide, or trains on `Splits.calibration`."""

    name: ClassVar[str]
    has_reject_rate: ClassVar[bool] = False
    """Whether it has one by default. Otherwise it rejects by the argmax of Eq. 4."""
    warns_of_strays: ClassVar[bool] = False
    """Whether a calibration image that the set head is sure of is likely to be of no class."""

    heteroscedastic: bool = False
    """Whether the class head learns a noise on its logits."""

    @property
    def finds_near_copies(self) -> bool:
        return False

    @property
    def sets_mistakes_aside(self) -> bool:
        """Whether the images that the audit is sure are wrong neither train nor calibrate."""
        return False

    def check_negatives(self, negatives: Samples) -> None:  # noqa: B027
        """Refuse, before any training, data that the recipe cannot use."""

    def hold_out(self, data: Dataset, *, encoder_learns_labels: bool) -> HoldOut:
        return HoldOut.TUNING_AND_CALIBRATION

    @property
    def can_cross_fit(self) -> bool:
        return False

    def without_cross_fitting(self) -> Self:
        """The same, but that held-out images calibrate."""
        return self

    def scores_patches(self, classes: list[str], encoder: Encoder) -> bool:
        """Whether the set head reads a patch score. Heat maps need none."""
        return False

    def prepare(self, features: FeatureStore, splits: Splits, seed: int) -> TrainingData:
        """Fit the neck and the patch bank, and make each head's training set."""
        encoder = features.encoder
        with seeded(seed, encoder.device):
            tested = Samples.join([splits.calibration, splits.test, *splits.unknown_tests.values()])
            features.prepare(Samples.join([splits.train, splits.tuning, splits.negatives]), exact=tested)
            sample = splits.train[splits.train.random_order[:_SCALER_IMAGES]]
            scaler = Scaler.fit(features.for_training(sample), share_unit=encoder.features_share_unit)
            for_scores, patches = self.scores_patches(splits.classes, encoder), None
            if encoder.sees_whole_picture:
                patches = FittedBank.fit(features, splits.train, seed, for_scores=for_scores)
            data = self._prepare(features, scaler, splits, patches if for_scores else None)
            return replace(data, patches=patches, heat_scale=patches.heat_scale() if patches else None)

    @abstractmethod
    def _prepare(
        self, features: FeatureStore, scaler: Scaler, splits: Splits, patches: FittedBank | None
    ) -> TrainingData:
        """`patches` is given if the set head is to read their score."""
