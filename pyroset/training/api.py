"""`pyroset.fit`: from what a Python caller has, to a model."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import nn
from torch.distributions import Distribution

from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import Dataset
from pyroset.data.inputs import ImageInput, LabelInput, as_labels, as_samples, is_data_frame
from pyroset.data.samples import NO_SAMPLES, Samples, one_label_each
from pyroset.data.tables import MISSING
from pyroset.encoders import own
from pyroset.guides import Guide
from pyroset.guides.priors import as_text
from pyroset.model.classifier import OpenSetClassifier
from pyroset.training.fitting import fit_model
from pyroset.training.forecast import in_words
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings


def fit(
    images: ImageInput,
    labels: LabelInput,
    *,
    unknown: "ImageInput | None" = None,
    unlabeled: "ImageInput | None" = None,
    guide: str | Guide = "dropout",
    set_guide: str | Guide | None = None,
    recipe: str = "robust",
    encoder: str | nn.Module = "auto",
    draws: int = 100,
    reject_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    validation: "tuple[ImageInput, LabelInput] | None" = None,
    groups: "LabelInput | None" = None,
    options: Mapping[str, object] | Sequence[str] | None = None,
) -> OpenSetClassifier:
    """Fit a classifier of `labels` that answers "unknown" for anything else.

    Args:
        images: An array or tensor ([N,H,W], [N,H,W,C] or [N,C,H,W]; uint8, or float in 0..1), or a sequence
            of paths, PIL images, or image files as bytes or open files. Features [N,D] come as a DataFrame, or as
            an array with `encoder="none"`.
        labels: Integers or strings, with none missing. Images labelled "unknown" are negatives.
        unknown: Negatives: images that belong to no class. Only the paper's recipe needs them.
        unlabeled: Images of any kind, for the autoencoder alone.
        guide: A name, or a settings object from `pyroset.guides`. It fits both heads.
        set_guide: Another guide for the set head.
        recipe: "robust" or "paper".
        encoder: "auto", "autoencoder", "supervised", "timm:NAME", "hf:NAME" or "none"; or your
            own module, from images [N,C,H,W] in 0..1 to features [N,D]. A frozen copy of it is used.
        draws: How many posterior draws to freeze.
        reject_rate: The most that may be rejected of known images, on average. None is the recipe's own rule.
        seed: The same seed and data give the same model on the same machine.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        validation: `(images, labels)` that set the threshold and are not trained on: best from another occasion.
        groups: A name for each of `images`, such as its day or its patient. Images that share one are never
            split between training and calibration. None or "" is in no group.
        options: Finer settings, by the keys of `pyroset fit --option`, such as `{"encoder.size": 448}`.

    Returns:
        The fitted model.

    Example:
        >>> model = pyroset.fit(images, labels, guide="laplace", reject_rate=0.05)
        >>> model.predict(new_images).label
    """
    data = as_dataset(images, labels, unknown=unknown, unlabeled=unlabeled, validation=validation, groups=groups)
    name, module = as_encoder(encoder, images, data)
    settings = Settings.of(
        guide, set_guide, name, as_options(options), recipe, draws=draws, reject_rate=reject_rate, seed=seed
    )
    target = resolve_device(device)
    with seeded(settings.seed, target):
        model = OpenSetClassifier(
            fit_model(set_up(data, settings, target, hold_out_test=False, module=module), settings).model
        )
    if model.forecast:
        note(in_words(model.forecast))
    return model


def as_dataset(
    images: ImageInput,
    labels: LabelInput,
    *,
    unknown: "ImageInput | None",
    unlabeled: "ImageInput | None",
    validation: "tuple[ImageInput, LabelInput] | None",
    groups: "LabelInput | None",
    test: "tuple[ImageInput, LabelInput] | None" = None,
) -> Dataset:
    known = as_samples(images)
    known = known.labelled(one_label_each(as_labels(labels), len(known)))
    return Dataset(
        "images",
        known if groups is None else known.in_groups(_as_groups(groups, len(known))),
        val=_as_labelled(validation, "validation"),
        test=_as_labelled(test, "test"),
        negatives=NO_SAMPLES if unknown is None else as_samples(unknown, "unknown"),
        unlabeled=NO_SAMPLES if unlabeled is None else as_samples(unlabeled, "unlabeled"),
    )


def as_encoder(encoder: str | nn.Module, images: ImageInput, data: Dataset) -> tuple[str, nn.Module | None]:
    """Its name, and the module if it is the caller's own."""
    if isinstance(encoder, nn.Module):
        return own.NAME, encoder
    is_table = is_data_frame(images) and len(data.train) and data.train.holds_features
    return "none" if encoder == "auto" and is_table else encoder, None


def _as_labelled(pair: "tuple[ImageInput, LabelInput] | None", name: str) -> Samples:
    if pair is None:
        return NO_SAMPLES
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise PyrosetError(f"{name} must be a pair: (images, labels)")
    images = as_samples(pair[0], name)
    return images.labelled(one_label_each(as_labels(pair[1]), len(images), f"{name} images"))


def _as_groups(groups: LabelInput, count: int) -> list[str]:
    if (names := np.asarray(groups.tolist() if hasattr(groups, "tolist") else groups, object)).shape != (count,):
        raise PyrosetError(
            f"groups must hold one name for each of the {count:,} images; its shape is {list(names.shape)}"
        )
    return ["" if name is None or str(name) in MISSING | {"NaT"} else str(name) for name in names]


def as_options(options: Mapping[str, object] | Sequence[str] | None) -> list[str]:
    """As KEY=VALUE."""
    if isinstance(options, Mapping):
        return [f"{key}={as_text(x) if isinstance(x, Distribution) else x}" for key, x in options.items()]
    if not isinstance(options, list | tuple | None):
        raise PyrosetError(f'options must be a dictionary such as {{"encoder.size": 448}}; got {options!r}')
    return [str(option) for option in options or ()]
