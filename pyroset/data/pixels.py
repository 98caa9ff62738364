"""From an array of any accepted type to 8-bit pixels, and from a picture to an encoder's frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError

MAX_PIXELS, MAX_FRAME_SIDE = 80_000_000, 4096
FULL_SCALE = 65535
_FAINT = 4096  # of 65535: under 16 grey levels
_ROUNDING = 1e-4  # how far outside 0..1 a float pixel may stray
_LARGEST = float(np.finfo(np.float32).max)
_CLIPPED_SHARE = 0.01  # of an image's pixels, above which clipping is worth a remark
_STRAY_SHARE, _N_QUANTILES = 0.001, 64

Levels = tuple[float, float]
"""The values that stand for black and for white: integers for 16-bit images, and floats for any deeper or signed."""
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
        if self.channels not in (1, 3) or not all(0 < side <= MAX_FRAME_SIDE for side in sides) or not known_filter:
            raise ValueError(f"{self!r} is not a frame")

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"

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


class Stored(NamedTuple):
    """One image at its full depth."""

    colours: np.ndarray
    """[H, W, 1 or 3]"""
    alpha: np.ndarray | None = None
    """[H, W, 1] uint16. It runs over that whole range, whatever the colours' scale."""

    @classmethod
    def of(cls, colours: np.ndarray, alpha: np.ndarray | None = None) -> "Stored":
        """From a file's samples. Any integers but bytes count as 16-bit, if they fit."""
        if colours.dtype.kind == "f":
            colours = colours.astype(np.result_type(colours, np.float32), copy=False)
            if not np.abs(colours).max().item() <= _LARGEST:
                raise PyrosetError("some pixels are NaN or infinite; fill them in")
        elif colours.dtype != np.uint8 and colours.min() >= 0 and colours.max() <= FULL_SCALE:
            colours = colours.astype(np.uint16, copy=False)
        return cls(np.atleast_3d(colours), alpha)

    @classmethod
    def of_16_bit(cls, pixels: np.ndarray) -> "Stored":
        """From [H, W, C], where a fourth channel is alpha."""
        return cls(pixels[..., :3], pixels[..., 3:] if pixels.shape[2] == 4 else None)

    @property
    def visible(self) -> np.ndarray:
        return self.colours if self.alpha is None else self.colours[self.alpha[..., 0] > 0]

    def is_read_between(self, levels: Levels | None) -> bool:
        """Bytes have their own range, and so have floats, 0..1, unless the fit found another for them."""
        return is_16_bit(self.colours) or (are_floats(levels) and self.colours.dtype != np.uint8)

    def to_bytes(self, levels: Levels | None, remark: Remark | None) -> np.ndarray:
        """[H, W, C], with any alpha last. With a `remark`, it is refused where most of it would be lost."""
        colours, alpha = self
        if self.is_read_between(levels):
            if remark:
                check_levels(self.visible, levels, remark)
            if remark and alpha is not None and 0 < alpha.max() < _FAINT:
                raise PyrosetError("its alpha leaves it nearly invisible; if that is another band, save it without")
            colours = stretch(colours, levels)
        elif colours.dtype != np.uint8 and not (colours.dtype.kind == "f" and lies_in_0_to_1(colours)):
            raise PyrosetError(
                f"its {colours.dtype} pixels run from {colours.min():g} to {colours.max():g}, and the model has no "
                "scale for that; convert it to 8 bits, or fit on images like it"
            )
        return to_bytes(colours) if alpha is None else np.dstack([to_bytes(colours), to_bytes(alpha)])


def require_within_limit(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise TooManyPixels(f"the image is {width}×{height} pixels; the limit is {MAX_PIXELS:,}, and the least is 1")


def is_16_bit(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2


def are_floats(levels: Levels | None) -> bool:
    return levels is not None and isinstance(levels[0], float)


def lies_in_0_to_1(pixels: np.ndarray) -> bool:
    return bool(pixels.min() >= -_ROUNDING and pixels.max() <= 1 + _ROUNDING)


def is_alpha(channel: np.ndarray) -> bool:
    """Whether an unnamed channel is alpha beyond doubt: most of it that is not clear is wholly opaque."""
    opaque = FULL_SCALE if is_16_bit(channel) else 255 if channel.dtype.kind in "iu" else 1
    return bool(2 * np.count_nonzero(channel == opaque) > np.count_nonzero(channel))


def quantiles(pixels: np.ndarray) -> np.ndarray | None:
    """Of deep pixels, in rising order. The first and last are the extremes, and their neighbours pass over strays.

    Full scale does not count, since hot pixels have it at any depth. None if there is nothing else.
    """
    if not len(values := np.sort(pixels[pixels != FULL_SCALE], kind="stable" if is_16_bit(pixels) else None)):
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
        return stretch(pixels, levels)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise PyrosetError(
                f"{pixels.dtype} pixels must lie in 0..255, and deeper ones be uint16; these run from {low} to {high}"
            )
        return pixels.astype(np.uint8)
    if np.isnan(low):
        raise PyrosetError("some pixels are NaN")
    if not lies_in_0_to_1(pixels):
        raise PyrosetError(f"float pixels must lie in 0..1; these run from {low:.4g} to {high:.4g}")
    return np.rint(pixels.astype(np.float32, copy=False) * 255).astype(np.uint8)


def stretch(pixels: np.ndarray, levels: Levels | None) -> np.ndarray:
    """uint8, from black to white, with halves rounded up."""
    black, white = levels or (0, FULL_SCALE)
    if is_16_bit(pixels) and pixels.size > FULL_SCALE + 1:  # a table is faster, and needs less memory
        return stretch(np.arange(FULL_SCALE + 1), levels)[pixels]
    return ((pixels.astype(np.float64).clip(black, white) - black) * 255 / (white - black) + 0.5).astype(np.uint8)


def check_levels(pixels: np.ndarray, levels: Levels | None, remark: Remark) -> None:
    """Refuse one deep image that `stretch` would turn nearly black, or mostly clip. Remark on lesser clipping."""
    if levels is None:
        if 0 < (peak := int(pixels.max(initial=0))) < _FAINT:
            raise PyrosetError(
                f"it would be read as nearly black: it reaches only {peak} of 65535, and the model has no 16-bit "
                "scale; convert it to 8 bits, or fit on 16-bit images"
            )
        return
    black, white = levels
    is_clipped = (pixels < black) | ((pixels > white) & (pixels != FULL_SCALE))
    if is_clipped.sum() > 1 + _CLIPPED_SHARE * pixels.size:
        scale = "scale" if are_floats(levels) else "16-bit scale"
        cause = f"has {is_clipped.mean():.0%} of its pixels outside {black:g}..{white:g}, the model's {scale}"
        if is_clipped.mean() > 0.5:
            raise PyrosetError(f"it {cause}; convert it to that scale, or fit on images like it")
        remark(f"{cause}; they are clipped")
