"""What `auto` stands for on photos, by trials on the training images: which network, and how fine a scale for flaws."""

import math

import numpy as np
import torch.nn.functional as F

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.groups import in_turns
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.data.synthesis import with_flaws
from pyroset.encoders import catalogue
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hub import why_unavailable
from pyroset.encoders.scaler import Scaler
from pyroset.encoders.tiled import Tiled
from pyroset.predictive.metrics import auroc
from pyroset.training.recipes.patch_scores import FittedBank

_GOOD_ENOUGH, _MARGIN = 0.95, 0.01  # of AUROC: what needs no trial, and within which the cheaper is about as good
_MIN_CLASSES, _MIN_PER_CLASS, _PER_CLASS = 3, 3, 7
_MIN_TRIED, _SHARE_TRIED, _MAX_TRIED, _MAX_JUDGED = 80, 0.08, 400, 1000  # images
_MAX_SIZE, _STEP, _LEAST_GAIN, _SHRINK = 1280, 1.6, 1.25, 0.1  # the steps and the gain are ratios of a side
_N_BANK, _N_GOOD, _N_FLAWED = 12, 6, 4
_CELLS, _FLAW_AREAS = 3, (15, 60)  # a flaw in each of 3×3 cells, of so many pixels at the finest scale
_SCALE_MARGIN = 0.03  # of AUROC, within which a coarser scale is about as good
_TELLING = 0.7  # below this AUROC, the good images' own odd places decide it, and it says little of the scale


def choose_encoder(cheap: FeatureStore, train: Samples, size: int | None, for_flaws: bool) -> tuple[FeatureStore, str]:
    """The cheaper network, unless a trial favours the other: its store, and the reason in words."""
    images = _sample(train, _MAX_JUDGED)
    if len(set(images.labels)) < _MIN_CLASSES:
        return cheap, "auto chose DINOv2 with no trial, which needs three classes of three images or more"
    if (best := max(_left_out_aurocs(cheap, images))) >= _GOOD_ENOUGH:
        return cheap, f"auto chose DINOv2, the cheapest: it tells left-out classes apart with an AUROC of {best:.1%}"
    images = _sample(train, int(np.clip(_SHARE_TRIED * len(train), _MIN_TRIED, _MAX_TRIED)))
    note(f"DINOv2 confuses some of these classes, so SigLIP is tried on {len(images)} images")
    try:
        network = catalogue.fetch_joined(catalogue.SIGLIP, TypicalShape.of(train), size, for_flaws)
    except PyrosetError as error:
        warn(f"SigLIP may do better, but was not tried: {why_unavailable(error.__cause__ or error)}")
        return cheap, "auto chose DINOv2, since SigLIP could not be had"
    costly = FeatureStore(network.to(cheap.encoder.device).requires_grad_(False))
    before, after = (_left_out_aurocs(store, images)[0] for store in (cheap, costly))
    figures = f"left-out classes have an AUROC of {before:.1%} with DINOv2 and {after:.1%} with SigLIP, in the trial"
    if after > before + _MARGIN:
        return costly, f"auto chose SigLIP, which costs three times as much: {figures}"
    return cheap, f"auto chose DINOv2, the cheapest: {figures}"


def _sample(train: Samples, count: int) -> Samples:
    """Of some classes, taken at random, that lie in several groups. Groups take turns, so near-copies come last."""
    train = train[train.random_order]
    train = train[in_turns(train.group_ids)]
    classes = [
        name
        for name in dict.fromkeys(train.labels.tolist())
        if len(groups := train.group_ids[train.labels == name]) >= _MIN_PER_CLASS and len(set(groups)) > 1
    ]
    train = train[np.isin(train.labels, classes[: count // _PER_CLASS])]
    return train[in_turns(train.labels)[:count]]


def _left_out_aurocs(store: FeatureStore, images: Samples) -> list[float]:
    """For all views together, and then for each.

    The score is the angle to the nearest image: of another group for a known image, and of another class too for an
    unknown one. So every image serves as both, and two networks can be compared on few.
    """
    features, encoder = store.for_training(images), store.encoder
    points = Scaler.fit(features, share_unit=False).favouring(next(iter(encoder.views.values())))(features)
    is_of_group, is_of_class = (x[:, None] == x for x in (images.group_ids, images.labels))
    found = []
    for view in map(F.normalize, (points, *encoder.split_views(points).values())):
        distances = np.where(is_of_group, 2, 1 - (view @ view.T).cpu().numpy())
        found.append(auroc(distances.min(1), np.where(is_of_class, 2, distances).min(1)))
    return found


def choose_tiles(whole: FeatureStore, train: Samples, seed: int) -> tuple[FeatureStore, str]:
    """The coarsest scale at which small drawn flaws still show: its store, and the reason in words."""
    if not isinstance(encoder := whole.encoder, Tiled) or encoder.frame is None:
        return whole, ""
    shape, own = TypicalShape.of(train), math.sqrt(encoder.frame.height * encoder.frame.width)
    finest = min(math.sqrt(shape.height * shape.width), _MAX_SIZE)
    n_sizes = 1 + math.floor(math.log(finest / (_LEAST_GAIN * own), _STEP))
    tiled = [encoder.at_size(shape, finest / _STEP**n, _SHRINK) for n in reversed(range(n_sizes))]
    if not (stores := [FeatureStore(x, whole.text_vectors) for x in tiled if x.n_tiles > 1]):
        return whole, ""
    stores.insert(0, whole)
    note(f"drawing small flaws on a few images, to choose among {len(stores)} scales")
    images = train[train.random_order]
    images = images[in_turns(images.group_ids)][: _N_BANK + _N_GOOD]
    good, known = images[: (n_good := max(1, len(images) // 3))], images[n_good:]
    flawed = _with_small_flaws(good[:_N_FLAWED], stores[-1].encoder)
    aurocs = [_rehearse(FittedBank.fit(x, known, seed, for_scores=False), good, flawed) for x in stores]
    enough = max(_TELLING, max(aurocs) - _SCALE_MARGIN)
    chosen = next((x for x, own in zip(stores, aurocs, strict=True) if own >= enough), stores[-1])
    figures = ", ".join(f"{own:.0%} of trials at {x.encoder.frame}" for x, own in zip(stores, aurocs, strict=True))
    seen = f"a small drawn one is hotter than all of a good image, in {figures}"
    return chosen, f"flaws are looked for at {chosen.encoder.in_words()}: {seen}"


def _with_small_flaws(images: Samples, encoder: Encoder) -> Samples:
    pixels = encoder.on_device(images.read(encoder.frame))
    for row in pixels.tensor_split(2 * _CELLS + 1, 1)[1::2]:  # with gaps, so that none warms the next cell
        for cell in row.tensor_split(2 * _CELLS + 1, 2)[1::2]:
            low, high = (min(1, area / cell[0, ..., 0].numel()) for area in _FLAW_AREAS)
            cell.copy_(with_flaws(cell, (low, high), pasted_share=0))
    return as_samples(pixels.cpu().numpy()).identified()


def _rehearse(bank: FittedBank, good: Samples, flawed: Samples) -> float:
    """The AUROC of each flaw's cell against a whole good image, by the hottest place."""
    of_good, of_flawed = (bank.distances(x, exact=False).cpu() for x in (good, flawed))
    return auroc(of_good.amax((1, 2)).numpy(), np.ravel(F.adaptive_max_pool2d(of_flawed, _CELLS)))
