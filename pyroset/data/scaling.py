"""Looking through a data set for its `InputScale`."""

from contextlib import suppress
from typing import cast

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress, warn
from pyroset.data.images import Images
from pyroset.data.pixels import Levels
from pyroset.data.scale import InputScale, choose_levels, choose_units
from pyroset.data.stores import Array

_FEATURE_SAMPLE = 10_000
_MIN_GREY_LEVELS = 16


def find_scale(known: Images, others: Images) -> InputScale:
    """The `known` training images decide. Only if none of them is 16-bit do the `others`."""
    if len(known) and known.holds_features:
        return _feature_scale(known)
    return InputScale(levels=_levels(known) or _levels(others))


def _levels(images: Images) -> Levels | None:
    ranges = {}
    each = ((store, index) for store, indices in images.stretches() for index in indices.tolist())
    for store, index in progress(each, "reading", len(images)):
        with suppress(PyrosetError):  # an unreadable file is reported when it is identified
            if (lowest_and_highest := store.value_range(index)) is not None:
                ranges[store, index] = lowest_and_highest
    if not ranges:
        return None
    lowest, highest = np.array(list(ranges.values())).T
    black, white = choose_levels(int(lowest.min()), int(highest.max()))
    note(f"16-bit images are read with {black} as black and {white} as white")
    if (n_levels := 1 + 255 * (np.median(highest) - black) / (white - black)) < _MIN_GREY_LEVELS and highest.all():
        store, index = list(ranges)[highest.argmax()]
        warn(
            f"{store.name(index)} reaches {highest.max()}, which leaves the typical 16-bit image only {n_levels:.0f} "
            "grey levels; if it has another bit depth than the rest, convert or remove it"
        )
    return black, white


def _feature_scale(images: Images) -> InputScale:
    sample = images[:: 1 + len(images) // _FEATURE_SAMPLE]
    stretches = [(cast(Array, store), indices) for store, indices in sample.stretches() if store.holds_features]
    named = InputScale(columns=stretches[0][0].columns)
    blocks = [named.select_columns(store.array[indices], store.columns) for store, indices in stretches]
    if len({block.shape[1] for block in blocks}) > 1:
        raise PyrosetError("the arrays of features differ in width")
    features = np.concatenate(blocks)
    if not np.isfinite(features).all():  # it is refused, by name, when it is identified
        return named
    centre, unit = choose_units(features)
    if unit is not None:
        note("some features are far from unit scale or from zero, so the model rescales them before float32")
    return InputScale(columns=named.columns, centre=centre, unit=unit)
