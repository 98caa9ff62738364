"""Why each image got its decision: the scores behind it, where it is odd, what it is nearest to, and in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.analysis.differences import in_what_ways, where_it_is_odd
from pyroset.base.batches import in_batches, map_tensors
from pyroset.base.errors import PyrosetError
from pyroset.base.torch_state import isolated
from pyroset.data.samples import Samples
from pyroset.model.model import Model
from pyroset.model.patch_bank import smoothed
from pyroset.model.scores.base import view_and_kind
from pyroset.model.scores.gaussian_process import LikeNegatives
from pyroset.model.scores.like_the_pool import LikeThePool
from pyroset.model.scores.named_unknowns import NamedUnknowns
from pyroset.predictive.posterior import Posterior, SoftMaximum
from pyroset.predictive.prediction import Prediction
from pyroset.runs.training_images import TrainingImages

_NEAREST, _BATCH_SIZE = 4, 256
_ONLY_JUST = 2  # times the reject rate
_OF_KNOWN_UNKNOWNS = {x.name: x.meaning for x in (LikeNegatives, LikeThePool, NamedUnknowns)}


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
    differences: list[list[str]]
    """Of each image from its likeliest class."""

    @classmethod
    def of(cls, model: Model, images: Samples, training: TrainingImages | None) -> Self:
        if not len(images := model.samples(images)):
            raise PyrosetError("there is no image to explain")

        prediction, _, distances, features = model.inspect(images, locate=True, describe=Tensor.clone)
        neck, encoder, likeliest = model.neck, model.encoder, prediction.known_probs.argmax(1)
        nearest, differences = [], []
        with isolated(encoder.device), torch.inference_mode():
            scores = encoder.on_device(prediction.novelty_scores)
            parts = map_tensors(Tensor.cpu, in_batches(partial(Parts.of, model.set_head), scores, _BATCH_SIZE))
            for start in range(0, len(images), _BATCH_SIZE):
                some = features[rows := slice(start, start + _BATCH_SIZE)].to(encoder.device)
                nearest.append(training.nearest(neck.class_inputs(some), _NEAREST) if training else features[rows, :0])
                differences += in_what_ways(neck, some, likeliest[rows]) if encoder.frame else [[]] * len(some)
        maps = heat_maps(model, images, distances)
        return cls(model, images, prediction, parts, maps, training, torch.cat(nearest).numpy(), differences)

    def only_just_passed(self, index: int) -> bool:
        is_close = self.prediction.p_value[index] <= _ONLY_JUST * (self.model.reject_rate or 0)
        return is_close and self.prediction.class_index[index] >= 0

    def is_outlined(self, index: int) -> bool:
        return self.model.heat_scale is not None and self.heat_maps is not None and self.heat_maps[index].max() > 1


def sentence(explained: Explained, index: int) -> str:
    if explained.prediction.class_index[index] < 0:
        return _of_rejected(explained, index)
    prediction, classes, rate = explained.prediction, explained.model.classes, explained.model.reject_rate
    probs, p_unknown = prediction.known_probs[index], prediction.probs[index, -1]
    sureness = f" ({_share(prediction.confidence[index])} sure)" if len(classes) > 1 else ""
    odder = _share(prediction.p_value[index])
    label, is_close = prediction.label[index], explained.only_just_passed(index)
    if explained.model.conformal.lacks_threshold:
        words = [f"Taken for “{label}”{sureness}. The model has no threshold yet, so it rejects nothing."]
    elif rate is not None and (p_unknown > 0.5 or is_close):
        how = "only just accepted" if is_close else "accepted"
        start = f"Probably unknown ({_share(p_unknown)}), but {how}" if p_unknown > 0.5 else how.capitalize()
        words = [
            f"{start} as “{label}”: {odder} of known images look odder, and the oddest {100 * rate:.3g}% are rejected."
        ]
    else:
        words = [f"Accepted as “{label}”{sureness}: {odder} of known images look odder."]
        if prediction.verdict[index] == "doubtful":
            words.append(f"It is doubtful, with a probability of unknown of {_share(p_unknown)}.")
    if probs.max() < explained.model.conformal.ambiguous_below:
        second = probs.argsort()[-2]
        words.append(f"It could also be “{classes[second]}” ({_share(prediction.probs[index, second])}).")
    if explained.is_outlined(index):
        words.append("The outlined place is unusual, but did not get it rejected.")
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
    words = [f"Rejected as unknown: {why}", *_reasons(explained, index)]
    if model.parents is not None and model.parents.has_threshold:
        parent = prediction.parent[index]
        words.append(f"It still looks like a kind of “{parent}”." if parent else "No known parent fits it.")
    return " ".join(filter(None, words))


def _reasons(explained: Explained, index: int) -> Iterator[str]:
    model, ways = explained.model, explained.differences[index]
    nearest = model.classes[explained.prediction.known_probs[index].argmax()]
    in_ways = " and ".join(ways)
    if len(model.classes) > 1:
        yield f"It is nearest to “{nearest}”" + (f", but differs most in {in_ways}." if ways else ".")
    elif ways:
        yield f"It differs from “{nearest}” most in {in_ways}."
    if not ways and not explained.is_outlined(index) and model.neck.spaces and model.encoder.frame:
        yield "No one difference is large, but together they are."
    if model.heat_scale is not None and explained.heat_maps is not None:
        yield where_it_is_odd(explained.heat_maps[index])
    if names := model.neck.score_names:
        yield _OF_KNOWN_UNKNOWNS.get(view_and_kind(names[explained.parts.mean[index].argmax()])[1], "")


def _share(value: float) -> str:
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"
