"""Why each image got its decision: the scores behind it, where it is odd, and what it is nearest to."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.errors import PyrosetError
from pyroset.base.torch_state import isolated
from pyroset.data.samples import Samples
from pyroset.legacy import format_1_neck
from pyroset.model.fitted import FittedModel
from pyroset.model.network import Network
from pyroset.model.novelty import SCORE_MEANINGS, view_and_kind
from pyroset.model.patch_bank import smoothed
from pyroset.predictive.posterior import SoftMaximum
from pyroset.predictive.prediction import Prediction
from pyroset.runs.training_images import TrainingImages

_NEAREST, _BATCH_SIZE = 4, 256


class Parts(NamedTuple):
    """[N, S] Each novelty score's share of the set head's soft maximum, over the draws."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, network: Network, scores: Tensor) -> Self:
        terms = scores[None]  # format 1 pools its scores with no weights
        if isinstance(layer := network.set_head.layers[0], SoftMaximum):
            terms = torch.addcmul(layer.log_weight[:, None], scores, layer.slope[:, None])
        shares = terms.softmax(2)
        return cls(mean := shares.mean(0), (shares - mean).square().mean(0).sqrt())


def meaning_of(score_name: str) -> str:
    return (format_1_neck.SCORE_MEANINGS | SCORE_MEANINGS).get(view_and_kind(score_name)[1], "")


def has_heat_maps(model: FittedModel) -> bool:
    return model.heat_scale is not None or model.encoder.can_reconstruct


def heat_maps(model: FittedModel, images: Samples, distances: Tensor) -> np.ndarray | None:
    """[N, h, w] An autoencoder of format 1 has no patch bank, and gives its error instead, from 0 to 1."""
    if model.heat_scale is not None:
        return model.heat_scale(distances.numpy())
    if not (encoder := model.encoder).can_reconstruct:
        return None
    with isolated(encoder.device), torch.inference_mode():
        batches = (encoder.on_device(batch.read(encoder.frame)) for batch in images.batches(_BATCH_SIZE))
        errors = ((encoder.reconstruct(x).float() - x).abs().mean(3) / 255 for x in batches)
        return np.concatenate([smoothed(x).cpu().numpy() for x in errors])


@dataclass(frozen=True, eq=False)
class Explained:
    model: FittedModel
    images: Samples
    prediction: Prediction
    novelty_scores: np.ndarray
    parts: Parts
    heat_maps: np.ndarray | None
    training: TrainingImages | None
    nearest: np.ndarray
    """[N, a few] Indices into `training`."""

    @classmethod
    def of(cls, model: FittedModel, images: Samples, rate: float | None, training: TrainingImages | None) -> Self:
        if not len(images := images.with_scale(model.input_scale)):
            raise PyrosetError("there is no image to explain")
        if training is None:
            outputs, distances, nearest = model.inspect(images)
        else:
            outputs, distances, nearest = model.inspect(
                images, lambda features: training.nearest(model.network.neck.class_inputs(features), _NEAREST)
            )
        with isolated(model.encoder.device), torch.inference_mode():
            prediction = model.decide(outputs, rate)
            parts = in_batches(partial(Parts.of, model.network), outputs.novelty_scores, _BATCH_SIZE)
        scores, maps = outputs.novelty_scores.cpu().numpy(), heat_maps(model, images, distances)
        return cls(model, images, prediction, scores, Parts(*(x.cpu() for x in parts)), maps, training, nearest.numpy())

    def is_outlined(self, index: int) -> bool:
        return self.model.heat_scale is not None and self.heat_maps is not None and self.heat_maps[index].max() > 1
