"""Where heat maps put the flaws, and how well that agrees with masks."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image
from scipy import ndimage

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.masks import Mask, read_mask
from pyroset.data.names import counted, listed
from pyroset.data.samples import Samples

REGION_COLUMNS = ("left", "top", "right", "bottom", "area", "heat")
_BINS, _MAX_FALSE_RATE = 1 << 16, 0.3
_TOUCHING = np.ones((3, 3))  # at a corner too


def regions(heat: np.ndarray, width: int, height: int, corner: tuple[int, ...]) -> list[tuple[float, ...]]:
    """The `REGION_COLUMNS` of each stretch above 1, hottest first, of a map [h, w] that lies at `corner`."""
    numbers, _ = ndimage.label(heat > 1, _TOUCHING)
    across, down, found = width / heat.shape[1], height / heat.shape[0], []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        inside = heat[rows, columns][numbers[rows, columns] == number]
        box = across * columns.start, down * rows.start, across * columns.stop, down * rows.stop
        found.append((*np.add(box, corner * 2), across * down * len(inside), float(inside.max())))
    return sorted(found, key=lambda x: -x[-1])


def read_masks(unknown: Samples, masks: Mapping[str, Mask]) -> Iterable[np.ndarray]:
    """For those of the identified images that have one. All are checked now, and kept as bits until they are used."""
    names = unknown.names()
    if len(lacking := [name for name in names if name not in masks]) == len(names):
        example = f" such as {names[0]}; a mask has its image's name, alone or before _mask" if names else ""
        raise PyrosetError(f"no mask belongs to an unknown image{example}")
    if lacking:
        count = counted(len(lacking), "unknown image")
        warn(f"the pixel AUROC and AUPRO leave out {count} with no mask: {listed(lacking, 3)}")
    sizes = [(name, size) for name, size in zip(names, unknown.shapes[:, :2].tolist(), strict=True) if name in masks]
    packed = [(np.packbits(read_mask(masks[name], name, size), 1), size[1]) for name, size in sizes]
    return (np.unpackbits(bits, 1, width).view(bool) for bits, width in packed)


def pixel_metrics(heat_maps: np.ndarray, masks: Iterable[np.ndarray]) -> dict[str, float]:
    """The pixel AUROC and AUPRO. Each map is stretched to its mask [H, W], and each image counts alike."""
    low, high = heat_maps.min(), heat_maps.max()
    sound, flawed, by_flaw = np.zeros((3, _BINS))  # histograms of the heat, the hottest bin first
    for heat, mask in zip((high - heat_maps) * ((_BINS - 1) / max(high - low, 1e-12)), masks, strict=True):
        stretched = Image.fromarray(heat.astype(np.float32)).resize(mask.shape[::-1], Image.Resampling.BILINEAR)
        bins, flaws = np.asarray(stretched).astype(np.uint16), ndimage.label(mask, _TOUCHING)[0][mask]
        sound += np.bincount(bins[~mask], minlength=_BINS) / mask.size
        flawed += np.bincount(bins[mask], minlength=_BINS) / mask.size
        by_flaw += np.bincount(bins[mask], 1 / np.bincount(flaws)[flaws], _BINS)
    if not flawed.any() or not sound.any():
        raise PyrosetError(
            f"the masks mark {'every pixel' if flawed.any() else 'nothing'}; a flaw must be white on black"
        )
    false, true, overlap = (np.r_[0, x.cumsum()] / x.sum() for x in (sound, flawed, by_flaw))
    early = np.r_[false[false < _MAX_FALSE_RATE], _MAX_FALSE_RATE]
    overlap = np.r_[overlap[: len(early) - 1], np.interp(_MAX_FALSE_RATE, false, overlap)]
    return {
        "pixel_auroc": float(np.trapezoid(true, false)),
        "aupro": float(np.trapezoid(overlap, early)) / _MAX_FALSE_RATE,
    }
