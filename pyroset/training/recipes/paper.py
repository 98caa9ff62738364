"""The paper's recipe: both heads read the features, and the set head learns known images against negatives."""

from dataclasses import dataclass

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides.head import NetworkHead
from pyroset.model.described import Described
from pyroset.model.neck import Neck
from pyroset.training.recipes.base import HeadTask, Recipe, TrainingData
from pyroset.training.recipes.examples import TrainSet
from pyroset.training.recipes.patch_scores import FittedBank


@dataclass(frozen=True)
class Paper(Recipe):
    name = "paper"

    def check_negatives(self, negatives: Samples) -> None:
        if not len(negatives):
            raise PyrosetError(
                "the paper's recipe needs negatives: give images of no class as unknown, or use the robust recipe"
            )

    def _prepare(
        self,
        features: FeatureStore,
        scaler: Scaler,
        samples: Samples,
        patches: FittedBank | None,
        described: Described | None,
    ) -> TrainingData:
        if samples.is_in("unlabeled").any() and (features.encoder.is_ready_made or features.encoder.learns_labels):
            warn("the unlabelled images are not used: under the paper's recipe, only the autoencoder learns from them")
        n_known, n_classes, width = len(samples.train), len(samples.classes), features.encoder.width
        last_layer_width = next(iter(features.encoder.views.values()))  # that view tells classes apart best
        scaler = scaler.favouring(last_layer_width)
        train_set = TrainSet(features, n_known + len(samples.negatives), scaler)
        train_set.add(samples.train, class_indices(samples.train.labels, samples.classes))
        train_set.add(samples.negatives, np.full(len(samples.negatives), n_classes))
        inputs, labels = train_set.inputs, train_set.labels
        class_head = NetworkHead((width, 128, n_classes), input_dropout=0.5, heteroscedastic=self.heteroscedastic)
        class_task = HeadTask(inputs[:n_known], labels[:n_known], class_head)
        set_task = HeadTask(inputs, (labels == n_classes).long(), NetworkHead((width, 256, 64, 2)))
        return TrainingData(samples, features, Neck(scaler), class_task, set_task)
