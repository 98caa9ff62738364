"""From coordinates to rows. A box is left, top, right and bottom, in pixels of the upright image."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyroset.base.errors import PyrosetError
from pyroset.data.groups import by_value
from pyroset.data.rows import Array, Content, Crop, Scene, Source
from pyroset.data.samples import Samples

SIDES = ("left", "top", "right", "bottom")
MAX_BOXES = 10_000
"""Of one image."""
_STICKING_OUT, _ENOUGH_TO_JUDGE = 0.1, 5  # of a box's side; boxes
_MEANT = "left, top, right and bottom, in pixels of the upright image"


def as_boxes(boxes: Any, name: str = "boxes") -> np.ndarray:
    """[N, 4] floats."""
    try:
        array = np.array(boxes.tolist() if isinstance(boxes, torch.Tensor) else boxes, np.float64)
    except (TypeError, ValueError):
        raise PyrosetError(f"{name} must be numbers [N, 4]: {_MEANT}") from None
    if array.shape[:1] != (0,) and array.shape[1:] != (4,):
        raise PyrosetError(f"{name} must have shape [N, 4]: {_MEANT}; got {list(array.shape)}")
    if not np.isfinite(array).all():
        raise PyrosetError(f"{name} must be finite, and some are NaN or infinite")
    return array.reshape(-1, 4)


def require_pixels(boxes: np.ndarray, sizes: np.ndarray, name: str) -> None:
    """Refuse `boxes` [N, 4] that as a whole cannot be pixels of images whose width and height are `sizes` [N, 2]."""
    if 0 < np.abs(boxes).max(initial=0) < 1.5:
        raise PyrosetError(f"{name}: the coordinates lie in 0..1, so they are shares of the image; give pixels")
    extents = boxes[:, 2:] - boxes[:, :2]
    causes = {
        "end before they start, as widths and heights would in place of right and bottom": extents <= 0,
        "reach far outside their images, as those of larger images would, or corners in place of widths and heights": (
            np.maximum(-boxes[:, :2], boxes[:, 2:] - sizes) > _STICKING_OUT * np.abs(extents)
        ),
    }
    enough = len(boxes) if len(boxes) and (extents < 0).any(1).all() else max(_ENOUGH_TO_JUDGE, len(boxes) / 2)
    for cause, is_so in causes.items():
        if (count := int(is_so.any(1).sum())) >= enough:
            raise PyrosetError(f"{name}: {count:,} of the {len(boxes):,} boxes {cause}")


def cut(scene: Scene, boxes: np.ndarray) -> list[Crop]:
    """Each of `boxes` [N, 4], clipped to the image."""
    if len(boxes) > MAX_BOXES:
        raise PyrosetError(f"{scene.name} has {len(boxes):,} boxes; the limit is {MAX_BOXES:,} an image")
    return [Crop(scene, tuple(box)) for box in boxes.clip(0, 2 * scene.header.size).tolist()]


def with_boxes(images: Samples, boxes: Any, name: str = "boxes") -> Samples:
    """Each row cut to its box. With None, they stay whole."""
    if boxes is None:
        return images
    if len(boxes := as_boxes(boxes, name)) != len(images):
        raise PyrosetError(
            f"there are {len(images):,} images but {len(boxes):,} {name}; list an image once for each of its boxes"
        )
    sources, sizes = images.sources.copy(), np.full((len(images), 2), np.inf)
    for rows in by_value(_numbered(map(_same_image, images.sources, images.indices.tolist()))):
        scene = Scene(images.sources[rows[0]], int(images.indices[rows[0]]))
        try:
            sizes[rows] = scene.header.size
        except PyrosetError as error:
            sources[rows] = Content.unreadable(scene.name, str(error))
        else:
            sources[rows] = cut(scene, boxes[rows])
    require_pixels(boxes, sizes, name)
    return replace(images, sources=sources)


def _same_image(source: Source, index: int) -> Hashable:
    """Equal for the rows of an image that is listed several times."""
    if isinstance(source, Array):
        return (pixels := source.values[index]).ctypes.data, pixels.shape, pixels.strides
    if isinstance(source, Content):
        with suppress(PyrosetError):
            return source.read()
    return source if isinstance(source, str) else id(source)


def _numbered(keys: Iterable[Hashable]) -> np.ndarray:
    numbers = dict[Hashable, int]()
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
