"""How well heat maps mark the flaws."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.masks import Mask, read_mask
from pyroset.data.names import counted, listed
from pyroset.data.samples import Samples

SIDE = 256
"""Maps and masks are stretched to a square of this many pixels, so each image counts alike."""
_BINS = 1 << 16


def read_masks(unknown: Samples, masks: Mapping[str, Mask]) -> list[np.ndarray]:
    """As packed bits, for those of the identified images that have one."""
    names = unknown.names()
    if len(lacking := [name for name in names if name not in masks]) == len(names):
        example = f" such as {names[0]}; a mask has its image's name, alone or before _mask" if names else ""
        raise PyrosetError(f"no mask belongs to an unknown image{example}")
    if lacking:
        warn(f"the pixel AUROC leaves out {counted(len(lacking), 'unknown image')} with no mask: {listed(lacking, 3)}")
    pairs = zip(names, unknown.shapes.tolist(), strict=True)
    return [np.packbits(read_mask(masks[name], name, shape[:2], SIDE)) for name, shape in pairs if name in masks]


def pixel_auroc(heat_maps: np.ndarray, masks: Sequence[np.ndarray | None]) -> float:
    """The probability that a pixel of a flaw is hotter than another pixel, over all images. None is a good image."""
    low, high, counts = heat_maps.min(), heat_maps.max(), np.zeros(2 * _BINS)
    for heat, mask in zip((heat_maps - low) / max(high - low, 1e-12), masks, strict=True):
        stretched = np.asarray(Image.fromarray(heat.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        bins = (stretched.ravel() * (_BINS - 1)).astype(int)
        counts += np.bincount(
            bins if mask is None else bins + _BINS * np.unpackbits(mask).astype(int), minlength=2 * _BINS
        )
    sound, flawed = counts.reshape(2, _BINS)
    if not flawed.any() or not sound.any():
        raise PyrosetError(
            f"the masks mark {'every pixel' if flawed.any() else 'nothing'}; a flaw must be white on black"
        )
    return float(flawed @ (sound.cumsum() - sound / 2) / (flawed.sum() * sound.sum()))
