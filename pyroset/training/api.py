"""`pyroset.fit`: from what a Python caller has, to a model."""

from collections.abc import Mapping, Sequence

from torch import nn

from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import Dataset
from pyroset.data.images import NO_IMAGES
from pyroset.data.inputs import ImageInput, LabelInput, as_images, as_labels, is_data_frame
from pyroset.data.splits import split
from pyroset.encoders import own
from pyroset.guides import Guide
from pyroset.model.classifier import OpenSetClassifier
from pyroset.training.fitting import fit_model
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
    options: Mapping[str, object] | Sequence[str] | None = None,
) -> OpenSetClassifier:
    """Fit a classifier of `labels` that answers "unknown" for anything else.

    Args:
        images: An array or tensor ([N,H,W], [N,H,W,C] or [N,C,H,W]; uint8, or float in 0..1), or a sequence
            of paths, PIL images, or image files as bytes or open files. Features [N,D] come as a DataFrame, or as
            an array with `encoder="none"`. A fifth is held out, 5,000 at most.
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
        options: Finer settings, by the keys of `pyroset fit --option`, such as `{"encoder.size": 448}`.

    Returns:
        The fitted model.

    Example:
        >>> model = pyroset.fit(images, labels, guide="laplace", reject_rate=0.05)
        >>> model.predict(new_images).label
    """
    known, names = as_images(images), as_labels(labels)
    if encoder == "auto" and is_data_frame(images) and len(known) and known.holds_features:
        encoder = "none"
    name, module = (own.NAME, encoder) if isinstance(encoder, nn.Module) else (encoder, None)
    settings = Settings.of(
        guide, set_guide, name, _as_options(options), recipe, draws=draws, reject_rate=reject_rate, seed=seed
    )
    target = resolve_device(device)
    if len(names) != len(known):
        raise PyrosetError(f"there are {len(known):,} images but {len(names):,} labels")
    data = Dataset(
        "images",
        known.labelled(names),
        negatives=NO_IMAGES if unknown is None else as_images(unknown, "unknown"),
        unlabeled=NO_IMAGES if unlabeled is None else as_images(unlabeled, "unlabeled"),
    )
    with seeded(settings.seed, target):
        splits = split(data, seed, hold_out_test=False)
        return OpenSetClassifier(fit_model(splits, settings, target, module=module).model)


def _as_options(options: Mapping[str, object] | Sequence[str] | None) -> list[str]:
    """As KEY=VALUE."""
    if isinstance(options, Mapping):
        return [f"{key}={value}" for key, value in options.items()]
    if not isinstance(options, list | tuple | None):
        raise PyrosetError(f'options must be a dictionary such as {{"encoder.size": 448}}; got {options!r}')
    return [str(option) for option in options or ()]
