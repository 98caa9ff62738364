"""What every recipe is, and what it hands to the guides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import ClassVar, Self

from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.devices import CPU
from pyroset.base.torch_state import seeded
from pyroset.data.samples import Samples
from pyroset.data.splits import HoldOut
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides.head import Head
from pyroset.model.described import Described
from pyroset.model.neck import Neck
from pyroset.model.parents import Parents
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


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All the work that guides share."""

    samples: Samples
    """Those that took part: any whose label the audit is sure is wrong were set aside."""
    features: FeatureStore
    neck: Neck
    class_task: HeadTask
    set_task: HeadTask
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Of each network that was trained on the way."""
    rehearsals: list[Rehearsal] = field(default_factory=list)
    """What `set_task` was made from, if that was cross-fitting."""
    patches: FittedBank | None = None
    heat_scale: HeatScale | None = None
    n_set_aside: int = 0
    encoder_choice: str | None = None
    pool: str | None = None
    """What became of any unlabelled pool, in words."""
    parents: tuple[Parents, str] | None = None
    """And their errors, in words."""
    out_of_fold: tuple[Samples, Tensor, Tensor] | None = None
    """Where cross-fitting calibrates: its images, their inputs to the set head, and each class's support [n, K]."""

    @cached_property
    def calibration(self) -> tuple[Samples, Tensor, Tensor]:
        """`out_of_fold`, or else the held-out images, and their inputs to the set head and to the class head."""
        if self.out_of_fold:
            return self.out_of_fold
        inputs = in_batches(self.neck, self.exact(images := self.samples.part("calibration")), 256)
        return images, inputs.set_head, inputs.class_head

    def exact(self, images: Samples) -> Tensor:
        """What the neck takes, as `predict` computes it."""
        return (self.patches if self.patches and self.neck.reads_patch_score else self.features).exact(images)

    @property
    def encoder(self) -> Encoder:
        return self.features.encoder

    @property
    def tasks(self) -> dict[str, HeadTask]:
        return {"class_head": self.class_task, "set_head": self.set_task}


@dataclass(frozen=True)
class Recipe(ABC):
    """Its fields are its settings. No recipe depends on the guide, or trains on the calibration images."""

    name: ClassVar[str]
    is_conformal: ClassVar[bool] = False
    """Whether it has a reject rate by default. Otherwise it rejects by the argmax of Eq. 4."""

    ambiguous_below: ClassVar[float] = 0.8
    reads_descriptions: ClassVar[bool] = False
    near_copies = set_aside = False  # with no annotation, they are settings only where a recipe repeats them

    heteroscedastic: bool = False
    """Whether the class head learns a noise on its logits."""

    def check_negatives(self, negatives: Samples) -> None:  # noqa: B027
        """Refuse, before any training, data that the recipe cannot use."""

    def hold_out(self, data: Samples, *, encoder_learns_labels: bool) -> HoldOut:
        return HoldOut.TUNING_AND_CALIBRATION

    @property
    def can_cross_fit(self) -> bool:
        return False

    def without_cross_fitting(self) -> Self:
        """The same, but that held-out images calibrate."""
        return self

    def looks_for_flaws(self, classes: list[str]) -> bool:
        return False

    def scores_patches(self, classes: list[str], encoder: Encoder) -> bool:
        """Whether the set head reads a patch score. Heat maps need none."""
        return encoder.sees_whole_picture and self.looks_for_flaws(classes)

    def prepare(
        self, features: FeatureStore, samples: Samples, seed: int, described: Described | None = None
    ) -> TrainingData:
        """Fit the neck and the patch bank, and make each head's training set."""
        encoder = features.encoder
        with seeded(seed, encoder.device):
            tested = samples[samples.is_in("calibration", "test") | samples.is_unknown_test]
            features.prepare(samples.part("train", "tuning", "negatives"), exact=tested)
            sample = samples.train[samples.train.random_order[:_SCALER_IMAGES]]
            scaler = Scaler.fit(features.for_training(sample), share_unit=encoder.features_share_unit)
            for_scores, patches = self.scores_patches(samples.classes, encoder), None
            if encoder.sees_whole_picture:
                patches = FittedBank.fit(features, samples.train, seed, for_scores=for_scores)
            data = self._prepare(features, scaler, samples, patches if for_scores else None, described)
            return replace(data, patches=patches, heat_scale=patches.heat_scale() if patches else None)

    @abstractmethod
    def _prepare(
        self,
        features: FeatureStore,
        scaler: Scaler,
        samples: Samples,
        patches: FittedBank | None,
        described: Described | None,
    ) -> TrainingData:
        """`patches` is given if the set head is to read their score."""
