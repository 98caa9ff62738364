"""Small copies of images, for runs and pages."""

import io

import numpy as np
from PIL import Image

SIDE = 96
_LOSSLESS_UP_TO = 48  # pixels a side; a hundred larger photographs as PNG would make a page too heavy to mail


def as_picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def shrunk(pixels: np.ndarray, side: int = SIDE) -> np.ndarray:
    """[N, H, W, C], with neither side longer than `side`."""
    if max(pixels.shape[1:3]) <= side:
        return pixels
    pictures = list(map(as_picture, pixels))
    for picture in pictures:
        picture.thumbnail((side, side))
    return np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])


def as_file(pixels: np.ndarray) -> bytes:
    """A PNG of a tiny image [H, W, C], and a JPEG of any other."""
    kind = "png" if max(pixels.shape[:2]) <= _LOSSLESS_UP_TO else "jpeg"
    as_picture(pixels).save(content := io.BytesIO(), kind, quality=90)
    return content.getvalue()
