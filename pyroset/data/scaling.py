"""Looking through a data set for its `InputScale`."""

from contextlib import suppress

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress, warn
from pyroset.data.pixels import Levels, to_bytes
from pyroset.data.rows import holds_features, name_of, quantiles_of_row
from pyroset.data.samples import Samples
from pyroset.data.scale import MIN_GREY_LEVELS, InputScale, choose_levels, choose_units

_FEATURE_SAMPLE = 10_000
_FLATTENED_SHARE = 0.1  # of the images; a few dim ones are natural


def find_scale(known: Samples, others: Samples) -> InputScale:
    """The `known` training images decide. Only if none of them is 16-bit do the `others`."""
    if len(known) and known.holds_features:
        return _feature_scale(known)
    return InputScale(levels=_levels(known) or _levels(others))


def _levels(images: Samples) -> Levels | None:
    found = {}
    for source, index in progress(zip(images.sources, images.indices.tolist(), strict=True), "reading", len(images)):
        with suppress(PyrosetError):  # an unreadable file is reported when it is identified
            if (quantiles := quantiles_of_row(source, index)) is not None:
                found[name_of(source, index)] = quantiles
    if not found:
        return None
    names, values = list(found), np.stack(list(found.values()))  # [images, quantiles]
    levels = choose_levels(int(values.min()), int(values.max()))
    without_strays = choose_levels(int(values[:, 1].min()), int(values[:, -2].max()))
    if _is_flattened(values, levels).mean() > _FLATTENED_SHARE >= _is_flattened(values, without_strays).mean():
        levels = without_strays
        warn(f"a few pixels lie far from the rest, between {values.min()} and {values.max()}; they are clipped")
    if (is_flattened := _is_flattened(values, levels)).mean() > _FLATTENED_SHARE:
        raise PyrosetError(
            f"{is_flattened.sum():,} of the 16-bit images, such as {names[is_flattened.argmax()]}, would keep under "
            f"{MIN_GREY_LEVELS} grey levels on a scale that holds {values.min()} and the {values.max()} of "
            f"{names[values[:, -1].argmax()]}; give them one bit depth and clip any padding, or convert them to 8 bits"
        )
    note(f"16-bit images are read with {levels[0]} as black and {levels[1]} as white")
    return levels


def _is_flattened(values: np.ndarray, levels: Levels) -> np.ndarray:
    """[images] Whether the scale merges most of an image's distinct quantiles, and leaves few."""
    before, after = (1 + (np.diff(x) > 0).sum(1) for x in (values, to_bytes(values, levels)))
    return (after < MIN_GREY_LEVELS) & (after < before / 3)


def _feature_scale(images: Samples) -> InputScale:
    sample = images[:: 1 + len(images) // _FEATURE_SAMPLE]
    stretches = [(sample.sources[rows.start], sample.indices[rows]) for rows in sample.stretches()]
    named = InputScale(columns=stretches[0][0].columns)
    blocks = [named.select_columns(x.values[indices], x.columns) for x, indices in stretches if holds_features(x)]
    if len({block.shape[1] for block in blocks}) > 1:
        raise PyrosetError("the arrays of features differ in width")
    features = np.concatenate(blocks)
    if not np.isfinite(features).all():  # it is refused, by name, when it is identified
        return named
    centre, unit = choose_units(features)
    if unit is not None:
        note("some features are far from unit scale or from zero, so the model rescales them before float32")
    return InputScale(columns=named.columns, centre=centre, unit=unit)
