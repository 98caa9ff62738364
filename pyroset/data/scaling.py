"""Looking through a data set for its `InputScale`."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress, warn
from pyroset.data.pixels import Levels, are_floats, is_16_bit, lies_in_0_to_1, stretch
from pyroset.data.rows import holds_features, name_of, quantiles_of_row
from pyroset.data.samples import Samples
from pyroset.data.scale import MIN_GREY_LEVELS, NARROW, InputScale, choose_float_levels, choose_levels, choose_units

_FEATURE_SAMPLE = 10_000
_FLATTENED_SHARE = 0.1  # of the images; a few dim ones are natural


def find_scale(known: Samples, others: Samples) -> InputScale:
    """The `known` training images decide. Only if they need no scale do the 16-bit ones of the `others`."""
    if len(known) and known.holds_features:
        return _feature_scale(known)
    found = _quantiles(known)
    floats = [x for x in found.values() if x.dtype.kind == "f"]
    if any(x.dtype.kind != "f" and not is_16_bit(x) for x in found.values()) or (floats and _need_a_scale(floats)):
        return InputScale(levels=_levels(found, choose_float_levels))
    found = _of_16_bits(found) or _of_16_bits(_quantiles(others))
    return InputScale(levels=_levels(found, lambda *ends: choose_levels(*map(int, ends))) if found else None)


def _quantiles(images: Samples) -> dict[str, np.ndarray]:
    """By name, of each image that is deeper than 8 bits."""
    found = {}
    for source, index in progress(zip(images.sources, images.indices.tolist(), strict=True), "reading", len(images)):
        with suppress(PyrosetError):  # an unreadable file is reported when it is identified
            if (quantiles := quantiles_of_row(source, index)) is not None:
                found[name_of(source, index)] = quantiles
    return found


def _of_16_bits(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: x for name, x in found.items() if is_16_bit(x)}


def _need_a_scale(floats: list[np.ndarray]) -> bool:
    """Whether 0..1 would clip these images, or is so wide that it would flatten them."""
    values = np.stack(floats)
    is_faint = np.ptp(values) < NARROW and _is_flattened(values, (0, 1)).mean() > _FLATTENED_SHARE
    return is_faint or not lies_in_0_to_1(values)


def _levels(found: dict[str, np.ndarray], choose: Callable[[float, float], Levels]) -> Levels:
    names, values = list(found), np.array(list(found.values()), np.float64)  # [images, quantiles]
    low, high = float(values.min()), float(values.max())
    levels, without_strays = choose(low, high), choose(float(values[:, 1].min()), float(values[:, -2].max()))
    if _is_flattened(values, levels).mean() > _FLATTENED_SHARE >= _is_flattened(values, without_strays).mean():
        levels = without_strays
        warn(f"a few pixels lie far from the rest, between {low:g} and {high:g}; they are clipped")
    kind = "signed, 32-bit or float" if are_floats(levels) else "16-bit"
    if (is_flattened := _is_flattened(values, levels)).mean() > _FLATTENED_SHARE:
        raise PyrosetError(
            f"{is_flattened.sum():,} of the {kind} images, such as {names[is_flattened.argmax()]}, would keep under "
            f"{MIN_GREY_LEVELS} grey levels on a scale that holds {low:g} and the {high:g} of "
            f"{names[values[:, -1].argmax()]}; give them one bit depth and clip any padding, or convert them to 8 bits"
        )
    note(f"{kind} images are read with {levels[0]:g} as black and {levels[1]:g} as white")
    return levels


def _is_flattened(values: np.ndarray, levels: Levels) -> np.ndarray:
    """[images] Whether the scale merges most of an image's distinct quantiles, and leaves few."""
    before, after = (1 + (np.diff(x) > 0).sum(1) for x in (values, stretch(values, levels)))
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
