"""One picture, however it is stored, to 8-bit grey or RGB pixels in an encoder's frame."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.threads import SharedContext

MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_ROUNDING = 1e-4  # how far outside 0..1 a float pixel may stray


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
        """[H, W, C] from a picture that `flatten` returned."""
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        box = None
        if self.short_side is not None:
            scale = min(picture.size) / max(self.short_side, self.width, self.height)
            left, top = (picture.width - scale * self.width) / 2, (picture.height - scale * self.height) / 2
            box = (max(left, 0), max(top, 0), picture.width - max(left, 0), picture.height - max(top, 0))
        resized = picture.resize((self.width, self.height), Image.Resampling[self.resample.upper()], box)
        return np.asarray(resized).reshape(self.shape)


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Pixels of any accepted type as uint8."""
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels.astype(np.uint8, copy=False)
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8) * 255
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise PyrosetError(f"{pixels.dtype} pixels must lie in 0..255; these run from {low} to {high}")
        return pixels.astype(np.uint8)
    if np.isnan(low):
        raise PyrosetError("some pixels are NaN")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise PyrosetError(f"float pixels must lie in 0..1; these run from {low:.4g} to {high:.4g}")
    return np.rint(pixels.astype(np.float32, copy=False) * 255).astype(np.uint8)


def require_within_limit(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise PyrosetError(f"the image is {width}×{height} pixels; the limit is {MAX_PIXELS:,}, and the least is 1")


def flatten(picture: Image.Image) -> Image.Image:
    """Upright, 8-bit, grey or RGB, with any transparency laid on white."""
    require_within_limit(*picture.size)
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        values = np.asarray(picture)
        if picture.mode == "I":
            if values.min() < 0 or values.max() > 65535:
                raise PyrosetError("32-bit pixels must lie in 0..65535")
            values = values.astype(np.uint16)
        clear = values == picture.info.get("transparency", np.nan)
        return Image.fromarray(np.where(clear, np.uint8(255), to_bytes(values)))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


@contextmanager
def _ignoring_pillow() -> Iterator[None]:
    """It warns of damaged EXIF, which does no harm, and of sizes that `flatten` refuses."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


_PILLOW_IS_QUIET = SharedContext(_ignoring_pillow)


def read_picture(source: Path | Image.Image) -> Image.Image:
    try:
        if isinstance(source, Image.Image):
            return flatten(source)
        with _PILLOW_IS_QUIET, Image.open(source, formats=_FORMATS) as picture:
            return flatten(picture)
    except PyrosetError:
        raise
    except UnidentifiedImageError:
        raise PyrosetError("not a PNG, JPEG, TIFF, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise PyrosetError(f"the image has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds on a damaged file
        raise PyrosetError(getattr(error, "strerror", None) or first_line(error)) from None
