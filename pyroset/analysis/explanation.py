"""Why each image got its decision: the scores behind it, where it is odd, and what it is nearest to."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.batches import in_batches, map_tensors
from pyroset.base.errors import PyrosetError
from pyroset.base.torch_state import isolated
from pyroset.data.samples import Samples
from pyroset.model.model import Model
from pyroset.model.patch_bank import smoothed
from pyroset.predictive.posterior import Posterior, SoftMaximum
from pyroset.predictive.prediction import Prediction
from pyroset.runs.training_images import TrainingImages

_NEAREST, _BATCH_SIZE = 4, 256


class Parts(NamedTuple):
    """[N, S] Each novelty score's share of the set head's soft maximum, over the draws."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, set_head: Posterior, scores: Tensor) -> Self:
        terms = scores[None]
        if isinstance(layer := set_head.layers[0], SoftMaximum):
            terms = torch.addcmul(layer.log_weight[:, None], scores, layer.slope[:, None])
        shares = terms.softmax(2)
        return cls(mean := shares.mean(0), (shares - mean).square().mean(0).sqrt())


def has_heat_maps(model: Model) -> bool:
    return model.heat_scale is not None or model.encoder.can_reconstruct


def heat_maps(model: Model, images: Samples, distances: Tensor) -> np.ndarray | None:
    """[N, h, w] An autoencoder with no patch bank gives its error instead, from 0 to 1."""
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
    model: Model
    images: Samples
    prediction: Prediction
    parts: Parts
    heat_maps: np.ndarray | None
    training: TrainingImages | None
    nearest: np.ndarray
    """[N, a few] Indices into `training`."""

    @classmethod
    def of(cls, model: Model, images: Samples, training: TrainingImages | None) -> Self:
        if not len(images := model.samples(images)):
            raise PyrosetError("there is no image to explain")

        def nearest(features: Tensor) -> Tensor:
            return (
                features[:, :0] if training is None else training.nearest(model.neck.class_inputs(features), _NEAREST)
            )

        prediction, _, distances, indices = model.inspect(images, locate=True, describe=nearest)
        with isolated(model.encoder.device), torch.inference_mode():
            scores = model.encoder.on_device(prediction.novelty_scores)
            parts = map_tensors(Tensor.cpu, in_batches(partial(Parts.of, model.set_head), scores, _BATCH_SIZE))
        return cls(model, images, prediction, parts, heat_maps(model, images, distances), training, indices.numpy())

    def is_outlined(self, index: int) -> bool:
        return self.model.heat_scale is not None and self.heat_maps is not None and self.heat_maps[index].max() > 1
