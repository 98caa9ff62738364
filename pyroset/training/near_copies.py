"""Finding a data set's near-copies and visits before it is split, since they would flatter every figure."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.messages import note, warn
from pyroset.data.groups import Describe, joined_groups, with_near_copies_grouped
from pyroset.data.names import counted
from pyroset.data.pixels import Frame
from pyroset.data.samples import Samples
from pyroset.data.visits import pairs_of_one_visit
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.scaler import Scaler
from pyroset.model.seen import is_near_copy, sketch

_FEATURE_NEARNESS, _PIXEL_NEARNESS = 0.5, 0.4  # in pixels, distinct images lie nearer to each other
_DETAIL_NEARNESS = 0.75  # the details of distinct images are all about as far apart
_PIXEL_SIDE, _SCALER_IMAGES = 32, 4096


def group_near_copies(images: Samples, features: FeatureStore | None) -> Samples:
    """Judged by a ready-made encoder's `features`. One that is trained on the images must not see them all."""
    describe: Describe
    if features is None or not features.encoder.is_ready_made:
        describe = partial(_pixels, TypicalShape.of(images).shrunk_frame(_PIXEL_SIDE, 4))
    else:
        describe = partial(_features, features, _scaler(images, features))
    images, n_found = with_near_copies_grouped(images, describe)
    sizes = np.unique(images.group_ids, return_counts=True)[1]
    if n_found or (sizes > 1).any():
        note(
            f"{n_found:,} of {len(images):,} images have a near-copy; {counted(int((sizes > 1).sum()), 'group')} "
            f"of up to {sizes.max():,} images, which no new split will part"
        )
    return images


def _pixels(frame: Frame, images: Samples) -> Iterator[tuple[Tensor, float]]:
    """As they are, and as the magnitude of their spectrum, which a shift leaves alone."""
    pixels = torch.from_numpy(images.read(frame)).float()
    yield pixels.flatten(1), _PIXEL_NEARNESS
    yield torch.fft.rfft2(pixels, dim=(1, 2)).abs().flatten(1), _PIXEL_NEARNESS


def _features(features: FeatureStore, scaler: Scaler, images: Samples) -> Iterator[tuple[Tensor, float]]:
    """Features that are given as such may well be pixels."""
    yield scaler(features.at_hand(images)), _FEATURE_NEARNESS if features.encoder.frame else _PIXEL_NEARNESS
    if np.median(images.shapes[:, :2].min(1)) > _PIXEL_SIDE:  # not features, nor glyphs, which are all detail
        yield _detail(images), _DETAIL_NEARNESS


def _detail(images: Samples) -> Tensor:
    """Where each image is lighter or darker than its surroundings. Another exposure moves features, and not this."""
    batches = images.read_ahead(Frame(_PIXEL_SIDE, _PIXEL_SIDE, 1), 1024, "looking for near-copies")
    brightness = (torch.from_numpy(np.concatenate([x.whole() for x in batches]))[:, None, ..., 0] + 4.0).log()
    detail = (brightness - F.avg_pool2d(brightness, 5, 1, 2, count_include_pad=False)).flatten(1)
    return F.normalize((detail / detail.abs().median(1, keepdim=True).values.clamp(min=1e-3)).tanh())


def _group_visits(images: Samples, features: FeatureStore) -> Samples:
    """Among the training images alone: a split that was given is taken to be of other visits."""
    scaler = _scaler(train := images.train, features)
    if len(pairs := pairs_of_one_visit(train, lambda some: scaler(features.at_hand(some)))):
        images = joined_groups(images, np.flatnonzero(images.is_in("train"))[pairs])
        note(
            f"the {len(train):,} training images are not independent: they look like "
            f"{len(set(images.train.group_ids)):,} visits, which no new split will part"
        )
    return images


def _scaler(images: Samples, features: FeatureStore) -> Scaler:
    return Scaler.fit(features.at_hand(images[images.random_order[:_SCALER_IMAGES]]), share_unit=False)


def with_groups(samples: Samples, features: FeatureStore | None) -> Samples:
    """With near-copies grouped across the splits of the known images, and among the negatives, and visits."""
    trained, held_out = ("train", "tuning", "negatives"), ("val", "calibration", "test")
    if features is not None:
        features.prepare(samples.part(*trained), exact=samples.part(*held_out))
    grouped = group_near_copies(samples.part(*trained, *held_out), features)
    if features is not None and features.encoder.is_ready_made:
        grouped = _group_visits(grouped, features)
    return Samples.join([grouped, samples[~samples.is_in(*trained, *held_out)]])


def with_new_pool(samples: Samples, *, finds_near_copies: bool) -> Samples:
    """Near-copies of labelled images leave the pool: they would flatter those that calibrate and test."""
    pool, labelled = samples.part("unlabeled"), samples[~samples.is_in("unlabeled", "field")]
    if finds_near_copies and len(pool):
        frame = None if pool.holds_features else Frame(_PIXEL_SIDE, _PIXEL_SIDE, 3)
        is_copy = is_near_copy(*(torch.from_numpy(sketch(x, frame)) for x in (pool, labelled))).numpy()
        if is_copy.any():
            note(f"left out of the pool, as copies of labelled images: {counted(int(is_copy.sum()), 'image')}")
        pool = pool[~is_copy]
    if not len(pool):
        warn("the pool has no readable image that is new to the fit, so it is not used")
    return samples.with_parts(unlabeled=pool)
