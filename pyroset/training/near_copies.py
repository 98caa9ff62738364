"""Finding a data set's near-copies before it is split, and saying what they would have done to the figures."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import note, warn
from pyroset.data.dataset import Dataset
from pyroset.data.groups import Describe, with_near_copies_grouped
from pyroset.data.images import Images
from pyroset.data.names import counted
from pyroset.data.pixels import Frame
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.scaler import Scaler

_FEATURE_NEARNESS, _PIXEL_NEARNESS = 0.5, 0.4  # in pixels, distinct images lie nearer to each other
_PIXEL_SIDE, _SCALER_IMAGES = 32, 4096
_TELLING_SHARE = 0.1  # of a given split


def group_near_copies(images: Images, features: FeatureStore | None) -> Images:
    """Judged by a ready-made encoder's `features`. One that is trained on the images must not see them all."""
    describe: Describe
    if features is None or not features.encoder.is_ready_made:
        describe, nearness = partial(_pixels, TypicalShape.of(images).shrunk_frame(_PIXEL_SIDE, 4)), _PIXEL_NEARNESS
    else:
        scaler = Scaler.fit(features.at_hand(images[images.digests.argsort()[:_SCALER_IMAGES]]), share_unit=False)
        describe, nearness = lambda some: [scaler(features.at_hand(some))], _FEATURE_NEARNESS
    images, n_found = with_near_copies_grouped(images, describe, nearness)
    sizes = np.unique(images.group_ids, return_counts=True)[1]
    if n_found or (sizes > 1).any():
        note(
            f"{n_found:,} of {len(images):,} images have a near-copy; {counted(int((sizes > 1).sum()), 'group')} "
            f"of up to {sizes.max():,} images will each stay on one side of every split"
        )
    return images


def _pixels(frame: Frame, images: Images) -> list[Tensor]:
    """As they are, and as the magnitude of their spectrum, which a shift leaves alone."""
    pixels = torch.from_numpy(images.read(frame)).float()
    return [pixels.flatten(1), torch.fft.rfft2(pixels, dim=(1, 2)).abs().flatten(1)]


def with_groups(data: Dataset, features: FeatureStore | None) -> Dataset:
    """Clean data, with near-copies grouped across its training, validation and test images."""
    if features is not None:
        features.prepare(data.train, exact=Images.join([data.val, data.test]))
    known = group_near_copies(Images.join([data.train, data.val, data.test]), features)
    n_train, n_fitted = len(data.train), len(data.train) + len(data.val)
    return replace(data, train=known[:n_train], val=known[n_train:n_fitted], test=known[n_fitted:])


def without_shared_groups(data: Dataset) -> Dataset:
    """Validation images in a group with a training image are trained on. Test images stay, and are counted."""
    is_shared = np.isin(data.val.group_ids, data.train.group_ids)
    _say(is_shared, "validation", "they are trained on instead")
    data = replace(data, train=Images.join([data.train, data.val[is_shared]]), val=data.val[~is_shared])
    _say(
        np.isin(data.test.group_ids, Images.join([data.train, data.val]).group_ids), "test", "they flatter the results"
    )
    return data


def _say(is_shared: np.ndarray, split: str, consequence: str) -> None:
    if is_shared.any():
        (warn if is_shared.mean() > _TELLING_SHARE else note)(
            f"{is_shared.sum():,} of the {len(is_shared):,} {split} images are near-copies of training images, "
            f"or in a group with some, so {consequence}"
        )
