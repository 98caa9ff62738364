"""One image file, however it is stored, to an upright 8-bit grey or RGB picture."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pyroset.base.errors import PyrosetError, PyrosetWarning, first_line
from pyroset.base.messages import QUIET_LIBRARIES
from pyroset.data.pixels import (
    FULL_SCALE,
    MAX_PIXELS,
    Levels,
    Remark,
    TooManyPixels,
    check_levels,
    quantiles,
    require_within_limit,
    to_bytes,
)

ImageFile: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image"
"""A path, a file's content, or a picture that is open already."""

# EPS is a program, which Pillow hands to Ghostscript, and IPTC can wrap one. Pillow has no decoder for the others.
_REFUSED_FORMATS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
_HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
_HEIC_BRANDS = {b"heic", b"heix", b"hevc", b"mif1"}
_FRAMES_ARE_NOT_PAGES = {"MPO", "PSD"}  # a phone's preview or depth map; layers
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    picture: Image.Image
    """Upright, 8-bit, grey or RGB, with any transparency laid on white."""
    full_size: tuple[int, int]
    """Its width and height before it was shrunk."""
    deep_pixels: np.ndarray | None = None
    """As stored, if they are 16-bit."""


def decode(
    source: ImageFile, levels: Levels | None = None, remark: Remark | None = None, min_side: int | None = None
) -> Decoded:
    """With `min_side`, the picture is halved for as long as both its sides stay that long.

    With a `remark` to tell of doubts, a 16-bit image is also refused where most of it would be lost to the `levels`.
    """
    with _opened(source) as picture:
        if remark and picture is not source and picture.format not in _FRAMES_ARE_NOT_PAGES:
            _check_pages(picture, remark)
        if (deep := _16_bit_pixels(picture, source)) is not None and remark:
            check_levels(deep, levels, remark)
        size, factor = picture.size, shrink_factor(min(picture.size), min_side)
        # A JPEG decoder shrinks by up to 8 as it goes, which is several times faster.
        if picture is not source and factor > 1 and picture.draft(None, (size[0] // factor, size[1] // factor)):
            factor //= round(size[0] / picture.width)
        else:
            picture.load()  # Pillow turns a TIFF upright itself, and then drops its tag
            size = picture.size
        transposition = _transposition(picture)
        picture = _flatten(_to_8_bit(picture, deep, levels))
        picture = picture if factor == 1 else picture.reduce(factor)
        if transposition is None:
            return Decoded(picture, size, deep)
        upright = picture.transpose(transposition)
        return Decoded(upright, size if upright.size == picture.size else (size[1], size[0]), deep)


def shrink_factor(shorter_side: int, min_side: int | None) -> int:
    return 1 if min_side is None else 2 ** (max(shorter_side // min_side, 1).bit_length() - 1)


def read_16_bit_quantiles(source: ImageFile) -> np.ndarray | None:
    """`quantiles` of a 16-bit image. Of any other, only the header is read."""
    with _opened(source) as picture:
        return None if (deep := _16_bit_pixels(picture, source)) is None else quantiles(deep)


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _image_suffixes()


def is_image(source: ImageFile) -> bool:
    """By its header, for a file whose name does not tell."""
    try:
        with _opened(source):
            return True
    except PyrosetError:
        return False


@cache
def _formats() -> tuple[str, ...]:
    """The common ones first, as Pillow tries them in order."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in dict.fromkeys(("JPEG", "PNG", *Image.ID)) if name not in _REFUSED_FORMATS)


@cache
def _image_suffixes() -> set[str]:
    formats = {*_formats(), "MPO"}
    return _HEIC_SUFFIXES | {suffix for suffix, name in Image.registered_extensions().items() if name in formats}


@contextmanager
def _opened(source: ImageFile) -> Iterator[Any]:
    """Whatever goes wrong inside the block becomes a `PyrosetError` that gives the cause alone."""
    try:
        with QUIET_LIBRARIES:
            if isinstance(source, Image.Image):
                require_within_limit(*source.size)
                yield source
                return
            with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
                header = file.read(12)
                with Image.open(file, formats=_formats()) as picture:
                    require_within_limit(*picture.size)
                    yield picture
    except (PyrosetError, PyrosetWarning):
        raise
    except UnidentifiedImageError:
        if header[8:] in _HEIC_BRANDS and "HEIF" not in _formats():
            raise PyrosetError('HEIC needs an extra: pip install ".[heic]"') from None
        raise PyrosetError("not an image that Pillow can open" if header else "the file is empty") from None
    except Image.DecompressionBombError:
        raise TooManyPixels(f"the image has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds on a damaged file
        raise PyrosetError(getattr(error, "strerror", None) or first_line(error)) from None


def _check_pages(picture: Any, remark: Remark) -> None:
    if getattr(picture, "is_animated", False):
        try:
            count = f"{picture.n_frames:,}"
        except Exception:  # a later page is damaged, which does not harm the first
            count = "several"
        picture.seek(0)
        remark(f"has {count} pages or frames, and only the first is read")


def _transposition(picture: Image.Image) -> Image.Transpose | None:
    """From the orientation tag alone: `ImageOps.exif_transpose` writes every tag again, and fails on a mistyped one."""
    try:
        return _UPRIGHT.get(int(picture.getexif().get(ExifTags.Base.Orientation, 1)))
    except (SyntaxError, ValueError, TypeError, OSError):  # the EXIF block is damaged, which viewers pass over too
        return None


def _16_bit_pixels(picture: Any, source: ImageFile) -> np.ndarray | None:
    """uint16 [H, W] or [H, W, C], if the picture is that deep."""
    if picture.mode.startswith("I"):
        values = np.asarray(picture)
        if values.min() < 0 or values.max() > FULL_SCALE:
            raise PyrosetError(f"integer pixels must lie in 0..65535; these run from {values.min()} to {values.max()}")
        return values.astype(np.uint16)
    if picture is source or picture.mode not in ("RGB", "RGBA") or not picture.tile:
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
    codec, _, _, arguments = picture.tile[0]
    if codec == "ppm" and arguments[-1] == FULL_SCALE:
        return _decode_as(source, "RGB;16B") << 8 | _decode_as(source, "RGB;16L")
    raw_mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    channels, _, order = str(raw_mode).partition(";16")
    if codec not in ("zip", "raw", "libtiff") or order not in ("B", "L", "N") or channels == "RGBa":
        return None
    if channels == "LA":  # which has no other byte order; as RGBA, its bytes are grey high, grey low, alpha high, low
        pairs = _decode_as(source, "RGBA")
        return (pairs[..., ::2] << 8 | pairs[..., 1::2])[..., [0, 0, 0, 1]]
    is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    return _decode_as(source, raw_mode) << 8 | _decode_as(source, f"{channels};16{'L' if is_big_endian else 'B'}")


def _decode_as(source: ImageFile, raw_mode: str) -> np.ndarray:
    """uint16 [H, W, C] below 256: the file's bytes, unpacked as if they were stored in `raw_mode`."""
    with _opened(source) as picture:
        for index, tile in enumerate(picture.tile):
            codec, box, offset, arguments = tile
            if codec == "ppm":
                codec, arguments = "raw", raw_mode
            arguments = (raw_mode, *arguments[1:]) if isinstance(arguments, tuple) else raw_mode
            picture.tile[index] = type(tile)(codec, box, offset, arguments)
        return np.asarray(picture, np.uint16)


def _to_8_bit(picture: Image.Image, deep: np.ndarray | None, levels: Levels | None) -> Image.Image:
    """Pillow's own conversion would clip integer and float pixels."""
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture) if deep is None else deep
        is_clear = values == picture.info.get("transparency", np.nan)
        return Image.fromarray(np.where(is_clear, np.uint8(255), to_bytes(values, levels)))
    # A model with no 16-bit scale, as all of format 1 are, takes the high byte that Pillow has kept.
    return picture if deep is None or levels is None else Image.fromarray(to_bytes(deep, levels))


def _flatten(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")
