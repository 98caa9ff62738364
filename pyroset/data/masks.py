"""Masks that mark where an image's flaws are: finding each image's, and reading it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.decoding import formats_read, has_image_suffix, turn_upright
from pyroset.data.folder_names import n_alike
from pyroset.data.listing import is_clutter
from pyroset.data.pixels import require_within_limit

Mask = str | os.PathLike[str] | np.ndarray
"""A folder holds a mask for each of an image's flaws, as in MVTec LOCO."""
_SUFFIXES = ("_mask", "_gt")
_ASPECT_TOLERANCE = 0.05


def mvtec_masks(data: str) -> Path | None:
    """`ground_truth`, in the data's folder or beside its `test`."""
    folder = Path(data).resolve()
    masks = (folder.parent if folder.name == "test" else folder) / "ground_truth"
    return masks if masks.is_dir() else None


def masks_in(folder: Path, names: list[str]) -> dict[str, Mask]:
    """By image name, for those that have one. A mask has its image's stem, alone or before `_mask` or `_gt`.
    So does a folder of masks.

    Where stems repeat, as in MVTec AD, the mask's folders must be named as the image's are.
    """
    if not folder.is_dir():
        raise PyrosetError(f"{folder}: no such folder of masks")
    images, by_stem = {name: Path(os.path.abspath(name)) for name in names}, defaultdict[str, list[Path]](list)
    own_files, own_folders = set(map(Path.resolve, images.values())), {path.parent.name for path in images.values()}
    root, stems = Path(os.path.abspath(folder)), {path.stem for path in images.values()} - own_folders
    files = [x for x in root.rglob("*") if _is_mask_file(x) and x.resolve() not in own_files]
    for path in sorted({x.parent if x.parent.name in stems and x.parent != root else x for x in files}):
        name = path.name if path.is_dir() else path.stem
        for stem in {name.casefold().removesuffix(suffix) for suffix in ("", *_SUFFIXES)}:
            by_stem[stem].append(path)
    found = dict[str, Mask]()
    for name, image in images.items():
        # A mask in a folder that is named after some images' belongs to those alone.
        fitting = [
            x
            for x in by_stem[image.stem.casefold()]
            if x.parent.name == image.parent.name or x.parent.name not in own_folders
        ]
        likeness = [n_alike(x.parent.parts[::-1], image.parent.parts[::-1]) for x in fitting]
        match [x for x, own in zip(fitting, likeness, strict=True) if own == max(likeness)]:
            case [only]:
                found[name] = only
            case [first, second, *_]:
                raise PyrosetError(f"{first} and {second} could both be the mask of {name}; keep one")
    owners = dict[Mask, str]()
    for name, mask in found.items():
        if images[owners.setdefault(mask, name)] != images[name]:
            raise PyrosetError(
                f"{mask} could be the mask of {owners[mask]} or of {name}; name its folder as the image's is"
            )
    return found


def _is_mask_file(path: Path) -> bool:
    return has_image_suffix(path.name) and not is_clutter(path.name)


def read_mask(mask: Mask, image_name: str, image_size: Sequence[int]) -> np.ndarray:
    """[H, W] as its image is. True on a flaw: brighter than half, or in a mask of small labels, not zero."""
    if isinstance(mask, str | os.PathLike) and os.path.isdir(mask):
        if not (files := list(filter(_is_mask_file, Path(mask).iterdir()))):
            raise PyrosetError(f"{os.fspath(mask)} holds no mask of {image_name}")
        return np.any([read_mask(file, image_name, image_size) for file in files], 0)
    values = np.asarray(mask) if not isinstance(mask, str | os.PathLike) else _read_file(mask)
    if values.ndim == 3:
        values = values.max(0 if values.shape[0] in (1, 3) and values.shape[2] > 4 else 2)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise PyrosetError(f"the mask of {image_name} must be numbers [H, W]; got shape {list(values.shape)}")
    (height, width), peak = image_size, float(values.max())
    if (
        abs(np.log(values.shape[0] * width / (values.shape[1] * height))) > _ASPECT_TOLERANCE
        and values.shape[0] != values.shape[1]
    ):
        raise PyrosetError(
            f"the mask of {image_name} is {values.shape[1]}×{values.shape[0]}, and the image {width}×{height}"
        )
    is_flaw = values > (peak / 2 if peak > 127 or values.dtype.kind == "f" else 0)
    return np.asarray(Image.fromarray(is_flaw).resize((width, height), Image.Resampling.NEAREST))


def _read_file(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        with Image.open(path, formats=formats_read()) as picture:
            require_within_limit(*picture.size)
            picture.load()  # which turns a TIFF upright, and drops its tag
            upright = picture if (turn := turn_upright(picture)) is None else picture.transpose(turn)
            if upright.mode in ("1", "L", "I", "I;16", "F"):
                return np.asarray(upright)
            colours = np.asarray(upright.convert("RGBA"))
            return colours[..., :3].max(2) * (colours[..., 3] > 0)
    except (OSError, ValueError, PyrosetError, Image.DecompressionBombError) as error:
        raise PyrosetError(f"cannot read the mask {os.fspath(path)}: {first_line(error)}") from None
