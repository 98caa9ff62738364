"""Why each image got its decision: the scores behind it, where it is odd, what it is nearest to, and in words."""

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
from pyroset.model.scores.base import meaning_of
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
        layer = set_head.layers[0]
        shares = layer.parts(scores) if isinstance(layer, SoftMaximum) else scores[None].softmax(2)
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


def sentence(explained: Explained, index: int) -> str:
    if explained.prediction.class_index[index] < 0:
        return _of_rejected(explained, index)
    prediction, classes, rate = explained.prediction, explained.model.classes, explained.model.reject_rate
    probs, p_unknown = prediction.known_probs[index], prediction.probs[index, -1]
    sureness = f" ({_share(prediction.confidence[index])} sure)" if len(classes) > 1 else ""
    odder = _share(prediction.p_value[index])
    label = prediction.label[index]
    if explained.model.conformal.lacks_threshold:
        words = [f"Taken for “{label}”{sureness}. The model has no threshold yet, so it rejects nothing."]
    elif p_unknown > 0.5 and rate is not None:  # with no rate, such an image is rejected
        words = [
            f"Probably unknown ({_share(p_unknown)}), but accepted as “{label}”: {odder} of known images look odder, "
            f"and only the oddest {100 * rate:.3g}% are rejected."
        ]
    else:
        words = [f"Accepted as “{label}”{sureness}: {odder} of known images look odder."]
        if prediction.verdict[index] == "doubtful":
            words.append(f"It is doubtful, with a probability of unknown of {_share(p_unknown)}.")
    if probs.max() < explained.model.conformal.ambiguous_below:
        second = probs.argsort()[-2]
        words.append(f"It could also be “{classes[second]}” ({_share(prediction.probs[index, second])}).")
    if explained.is_outlined(index):
        words.append("The outlined region is unusual, but did not get it rejected.")
    return " ".join(words)


def _of_rejected(explained: Explained, index: int) -> str:
    prediction, model = explained.prediction, explained.model
    if (rate := model.reject_rate) is None:
        why = f"that is more probable ({_share(prediction.probs[index, -1])}) than any class."
    elif model.conformal.class_scores is not None:
        why = f"it is past every class's threshold, at a reject rate of {100 * rate:.3g}%."
    else:
        n_known = len(model.conformal.scores)
        n_odder = round(prediction.p_value[index] * (n_known + 1)) - 1
        odder_than = f"all but {n_odder:,} of the" if n_odder else "all"
        why = (
            f"it looks odder than {odder_than} {n_known:,} known images that set the threshold, "
            f"and the oddest {100 * rate:.3g}% are rejected."
        )
    parts = dict(zip(model.neck.score_names, explained.parts.mean[index].tolist(), strict=True))
    words = [f"Rejected as unknown: {why}", *([_chief_reason(parts)] if parts else [])]
    if model.parents is not None and model.parents.has_threshold:
        parent = prediction.parent[index]
        words.append(f"It still looks like a kind of “{parent}”." if parent else "No known parent fits it.")
    return " ".join(words)


def _chief_reason(parts: dict[str, float]) -> str:
    """The scores of one kind count together, since each view has its own."""
    return max(map(meaning_of, parts), key=lambda meaning: sum(x for k, x in parts.items() if meaning_of(k) == meaning))


def _share(value: float) -> str:
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"
