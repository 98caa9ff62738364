"""From an array of any accepted type to 8-bit pixels, and from a picture to an encoder's frame."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError

MAX_PIXELS = 80_000_000
FULL_SCALE = 65535
_ROUNDING = 1e-4  # how far outside 0..1 a float pixel may stray
_CLIPPED_SHARE = 0.01  # of an image's pixels, above which clipping is worth a remark
_STRAY_SHARE, _N_QUANTILES = 0.001, 64

Levels = tuple[int, int]
"""The 16-bit values that stand for black and for white."""
Remark = Callable[[str], None]
"""Is told what is doubtful about an image that could be read."""


class TooManyPixels(PyrosetError):
    """The server answers this with a status of its own."""


@dataclass(frozen=True)
class Frame:
    """The size and colour that an encoder takes.

    With `short_side`, a picture is scaled until its shorter side is that long, and its centre is cut out.
    Without, it is stretched to fit.
    """

    height: int
    width: int
    channels: int
    short_side: int | None = None
    resample: str = "bicubic"

    def __post_init__(self) -> None:
        sides = (self.height, self.width, self.short_side or 1)
        known_filter = self.resample.upper() in Image.Resampling.__members__
        if self.channels not in (1, 3) or not all(0 < side <= 4096 for side in sides) or not known_filter:
            raise ValueError(f"{self} is not a frame")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def fit(self, picture: Image.Image) -> np.ndarray:
        """[H, W, C] from an 8-bit grey or RGB picture."""
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        box = None
        if self.short_side is not None:
            scale = min(picture.size) / max(self.short_side, self.width, self.height)
            left, top = (picture.width - scale * self.width) / 2, (picture.height - scale * self.height) / 2
            box = (max(left, 0), max(top, 0), picture.width - max(left, 0), picture.height - max(top, 0))
        resized = picture.resize((self.width, self.height), Image.Resampling[self.resample.upper()], box)
        return np.asarray(resized).reshape(self.shape)


def require_within_limit(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise TooManyPixels(f"the image is {width}×{height} pixels; the limit is {MAX_PIXELS:,}, and the least is 1")


def is_16_bit(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2


def quantiles(pixels: np.ndarray) -> np.ndarray | None:
    """Of 16-bit pixels, in rising order. The first and last are the extremes, and their neighbours pass over strays.

    Full scale does not count, since hot pixels and opaque alpha have it at any depth. None if there is nothing else.
    """
    if not len(values := np.sort(pixels[pixels < FULL_SCALE], kind="stable")):
        return None
    last = len(values) - 1
    n_strays = min(1 + int(_STRAY_SHARE * last), last // 2)
    return values[[0, *np.linspace(n_strays, last - n_strays, _N_QUANTILES).astype(int), last]]


def to_bytes(pixels: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """Pixels of any accepted type as uint8. 16-bit ones run between `levels`, or else over their full range."""
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels.astype(np.uint8, copy=False)
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8) * 255
    if is_16_bit(pixels):
        black, white = levels or (0, FULL_SCALE)
        span = white - black
        return (((pixels.clip(black, white).astype(np.uint32) - black) * 255 + span // 2) // span).astype(np.uint8)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise PyrosetError(
                f"{pixels.dtype} pixels must lie in 0..255, and deeper ones be uint16; these run from {low} to {high}"
            )
        return pixels.astype(np.uint8)
    if np.isnan(low):
        raise PyrosetError("some pixels are NaN")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise PyrosetError(f"float pixels must lie in 0..1; these run from {low:.4g} to {high:.4g}")
    return np.rint(pixels.astype(np.float32, copy=False) * 255).astype(np.uint8)


def check_levels(pixels: np.ndarray, levels: Levels | None, remark: Remark) -> None:
    """Refuse one 16-bit image that `to_bytes` would turn nearly black, or mostly clip. Remark on lesser clipping."""
    if levels is None:
        if 0 < (peak := int(pixels.max())) < 4096:
            raise PyrosetError(
                f"it would be read as nearly black: it reaches only {peak} of 65535, and the model has no 16-bit "
                "scale; convert it to 8 bits, or fit on 16-bit images"
            )
        return
    black, white = levels
    is_clipped = (pixels < black) | ((pixels > white) & (pixels < FULL_SCALE))
    if is_clipped.sum() > 1 + _CLIPPED_SHARE * pixels.size:
        cause = f"has {is_clipped.mean():.0%} of its pixels outside {black}..{white}, the model's 16-bit scale"
        if is_clipped.mean() > 0.5:
            raise PyrosetError(f"it {cause}; convert it to that scale, or fit on images like it")
        remark(f"{cause}; they are clipped")
