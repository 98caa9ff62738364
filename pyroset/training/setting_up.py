"""From a data set to its splits and an encoder, which depend on each other.

A ready-made encoder comes first, since its features find the near-copies. One that is trained here comes last,
as do the trials of `auto` and of tiles, so that none sees what is held out.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import nn

from pyroset.base.messages import note
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean
from pyroset.data.names import CLASSES_NAMED, listed
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale
from pyroset.data.splits import count_calibrating, divide
from pyroset.encoders.base import Encoder
from pyroset.encoders.catalogue import SIGLIP, embed_descriptions, ready_made_encoder, trained_encoder
from pyroset.encoders.features import FeatureStore
from pyroset.labelling.audit import Audit
from pyroset.model.described import Described
from pyroset.model.scores.features import MIN_ANGLE_WIDTH
from pyroset.training.choosing import choose_encoder, choose_tiles
from pyroset.training.near_copies import with_groups, with_new_pool
from pyroset.training.settings import Settings


@dataclass(frozen=True, eq=False)
class SetUp:
    samples: Samples
    features: FeatureStore
    encoder_losses: list[float] = field(default_factory=list)
    encoder_choice: str | None = None
    """Why `auto` took this encoder, and why at this scale."""

    @cached_property
    def audit(self) -> Audit:
        return Audit.of(self.samples, self.features)


def announce_classes(classes: list[str]) -> None:
    count = f"{len(classes):,} classes" if len(classes) > 1 else "one class, so novelty detection"
    note(f"{count}: {listed(classes, CLASSES_NAMED)}")


def described(features: FeatureStore | None, settings: Settings, classes: list[str]) -> Described | None:
    """Any descriptions, which are not trusted yet. With no `features`, the encoder is to be trained here."""
    if not settings.words.descriptions:
        return None
    encoder = features.encoder if features else Encoder(settings.encoder.name, None)
    texts = settings.words.checked(classes).texts(classes)
    known = features.text_vectors if features else {}
    view, vectors = embed_descriptions(encoder, settings.encoder, [x for each in texts for x in each], known)
    space = [name for name, width in encoder.views.items() if width >= MIN_ANGLE_WIDTH].index(view)
    return Described(texts, space, vectors)


def set_up(
    data: Samples,
    settings: Settings,
    device: torch.device,
    *,
    hold_out_test: bool,
    module: nn.Module | None = None,
    earlier: tuple[Encoder, InputScale] | None = None,
) -> SetUp:
    """Settings that the data cannot honour are refused before any training.

    `module` is the caller's own network. The encoder and scale of an `earlier` fit are used in place of new ones.
    """
    (encoder, scale), has_pool = earlier or (None, None), data.is_in("unlabeled").any()
    is_described, recipe, needed = bool(settings.words.descriptions), settings.recipe, settings.images_needed
    is_chosen = settings.encoder.name == "auto" and not earlier
    data = clean(data, scale, needs_threshold=not is_described)
    announce_classes(data.classes)
    settings.words.checked(data.classes).tell_of_undescribed(data.classes)
    wanted = replace(settings.encoder, name=SIGLIP) if is_chosen and is_described else settings.encoder
    recipe.check_negatives(data.negatives)
    for_flaws = recipe.looks_for_flaws(data.classes) and not earlier
    hold_out = recipe.hold_out(data, encoder_learns_labels=settings.encoder.learns_labels)

    def divided(data: Samples) -> Samples:
        samples = divide(data, settings.seed, hold_out_test=hold_out_test, hold_out=hold_out, n_needed=needed)
        settings.check_rate(count_calibrating(samples))
        return samples

    if needed > data.is_in("train", "val").sum():
        divided(data)  # which refuses, before anything is downloaded or encoded
    with seeded(settings.seed, device):
        encoder = encoder or ready_made_encoder(wanted, data, settings.seed, device, module, for_flaws=for_flaws)
        features = None if encoder is None else FeatureStore(encoder)
        described(features, settings, data.classes)  # which refuses, before any image is encoded
        if recipe.near_copies:
            data = with_groups(data, features)
        samples = divided(data)
    if has_pool:
        samples = with_new_pool(samples, finds_near_copies=recipe.near_copies)
    if features is None:
        encoder, losses = trained_encoder(settings.encoder, samples, settings.seed, device)
        return SetUp(samples, FeatureStore(encoder), losses)
    choices = []
    with seeded(settings.seed, device):
        if is_chosen and is_described:
            choices.append("auto chose SigLIP, since it can read the descriptions")
        elif is_chosen and features.encoder.frame:
            features, choice = choose_encoder(features, samples.train, settings.encoder.size, for_flaws)
            choices.append(choice)
        if for_flaws and settings.encoder.size is None:
            features, choice = choose_tiles(features, samples.train, settings.seed)
            choices.append(choice)
    for choice in filter(None, choices):
        note(choice)
    return SetUp(samples, features, encoder_choice="; ".join(filter(None, choices)) or None)
