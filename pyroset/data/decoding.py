"""One image file, however it is stored, to an upright 8-bit grey or RGB picture."""

import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import IO, Any, NamedTuple, TypeAlias

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pyroset.base.errors import PyrosetError, PyrosetWarning, first_line
from pyroset.base.messages import QUIET_LIBRARIES
from pyroset.data import tiff
from pyroset.data.pixels import (
    FULL_SCALE,
    MAX_PIXELS,
    Levels,
    Remark,
    Stored,
    TooManyPixels,
    is_16_bit,
    quantiles,
    require_within_limit,
)
from pyroset.data.thumbnails import as_picture

ImageFile: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image"
"""A path, a file's content, or a picture that is open already."""

# EPS is a program, which Pillow hands to Ghostscript, and IPTC can wrap one. Pillow has no decoder for the others.
_REFUSED_FORMATS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
_HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
_HEIC_BRANDS = {b"heic", b"heix", b"hevc", b"mif1"}
_RAW_NAME = re.compile(
    r"\.(3fr|arw|cr[23w]|dcr|dng|erf|fff|gpr|iiq|kdc|m[er]f|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)$", re.I
)
# CR2, CR3, CRW, ORF, RW2, RAF, X3F and MRW. The others are TIFFs, which tell by their tags.
_RAW_HEADER = re.compile(
    rb"II\*\0.{4}CR\x02|.{4}ftypcrx |II.{4}HEAPCC|IIR[OS]\x08|MMOR\0|IIU\0|FUJIFILMCCD|FOVb|\0MRM", re.S
)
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

for _library in ("tifffile", "imagecodecs"):  # or Python would print their notes on odd tags, with no file's name
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Decoded(NamedTuple):
    picture: Image.Image
    """Upright, 8-bit, grey or RGB, with any transparency laid on white."""
    full_size: tuple[int, int]
    """Its width and height before it was shrunk."""
    deep_pixels: np.ndarray | None = None
    """Its colours as stored, if they were read between levels."""


class Header(NamedTuple):
    size: tuple[int, int]
    """The upright width and height."""
    orientation: int = 1
    """EXIF's."""


def read_header(source: ImageFile) -> Header:
    """Without decoding the pixels, as a PNG's own `getexif` would."""
    with _opened(source) as picture:
        if not isinstance(picture, Image.Image):
            size, orientation = (picture.imagewidth, picture.imagelength), picture.tags.valueof("Orientation", 1)
        elif picture.format == "TIFF" and getattr(picture, "tile", None):
            size, orientation = (picture.tag_v2[256], picture.tag_v2[257]), _orientation(picture.getexif)  # type: ignore[attr-defined]
        else:
            read = partial(Image.Image.getexif, picture) if picture.format == "PNG" else picture.getexif
            size, orientation = picture.size, _orientation(read)
        return Header(size[::-1] if orientation in (5, 6, 7, 8) else size, orientation)


def decode(
    source: ImageFile, levels: Levels | None = None, remark: Remark | None = None, min_side: int | None = None
) -> Decoded:
    """With `min_side`, the picture is halved for as long as both its sides stay that long.

    With a `remark` to tell of doubts, a deep image is also refused where most of it would be lost to the `levels`.
    """
    with _opened(source, remark) as picture:
        stored, deep, transposition = _stored(picture, remark), None, None
        if stored is not None:
            deep = stored.colours if stored.is_read_between(levels) else None
            transposition = turn_upright(picture) if isinstance(picture, Image.Image) else None
            picture = _to_8_bit(stored, levels, remark)
        size, factor = picture.size, shrink_factor(min(picture.size), min_side)
        # A JPEG decoder shrinks by up to 8 as it goes, which is several times faster.
        if picture is not source and factor > 1 and picture.draft(None, (size[0] // factor, size[1] // factor)):
            factor //= round(size[0] / picture.width)
        else:
            picture.load()  # Pillow turns a TIFF upright itself, and then drops its tag
            size = picture.size
        transposition = turn_upright(picture) if stored is None else transposition
        picture = _flatten(picture)
        picture = picture if factor == 1 else picture.reduce(factor)
        if transposition is None:
            return Decoded(picture, size, deep)
        upright = picture.transpose(transposition)
        return Decoded(upright, size if upright.size == picture.size else (size[1], size[0]), deep)


def shrink_factor(shorter_side: int, min_side: int | None) -> int:
    return 1 if min_side is None else 2 ** (max(shorter_side // min_side, 1).bit_length() - 1)


def read_quantiles(source: ImageFile) -> np.ndarray | None:
    """`quantiles` of an image that is deeper than 8 bits. Of any other, only the header is read."""
    with _opened(source) as picture:
        stored = None if getattr(picture, "dtype", None) == np.uint8 else _stored(picture, None)
        return None if stored is None else quantiles(stored.visible)


def refuse_raw_name(name: str) -> None:
    if _RAW_NAME.search(name):
        raise tiff.RawFile


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _image_suffixes()


def is_image(source: ImageFile) -> bool:
    """By its header, for a file whose name does not tell. A raw camera file counts, so that it is refused as one."""
    try:
        with _opened(source):
            return True
    except PyrosetError as error:
        return isinstance(error, tiff.RawFile)


@cache
def formats_read() -> tuple[str, ...]:
    """The common ones first, as Pillow tries them in order."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in dict.fromkeys(("JPEG", "PNG", *Image.ID)) if name not in _REFUSED_FORMATS)


@cache
def _image_suffixes() -> set[str]:
    formats = {*formats_read(), "MPO"}
    return _HEIC_SUFFIXES | {suffix for suffix, name in Image.registered_extensions().items() if name in formats}


@contextmanager
def _opened(source: ImageFile, remark: Remark | None = None) -> Iterator[Any]:
    """Pillow's picture, or tifffile's page. What goes wrong in the block becomes a `PyrosetError` with the cause."""
    try:
        with QUIET_LIBRARIES, np.errstate(all="ignore"), ExitStack() as stack:
            file: IO[bytes] | None
            number = 0
            if isinstance(source, Image.Image):
                require_within_limit(*source.size)
                if (file := _file_behind(source, stack)) is None:
                    yield source
                    return
                number, remark = source.tell(), None  # the caller has chosen the page
            elif isinstance(source, bytes):
                file = io.BytesIO(source)
            else:
                refuse_raw_name(os.fspath(source))
                file = stack.enter_context(open(source, "rb"))
            file.seek(0)
            if _RAW_HEADER.match(header := file.read(12)):
                raise tiff.RawFile
            file.seek(0)
            page = tiff.open_page(file, number, remark) if header.startswith(tiff.SIGNATURES) else None
            if page is not None and not tiff.is_for_pillow(page):
                yield page
                return
            picture = stack.enter_context(Image.open(file, formats=formats_read()))
            if page is not None:
                picture.seek(page.index)
            require_within_limit(*picture.size)
            if remark and page is None and picture.format not in _FRAMES_ARE_NOT_PAGES:
                _check_pages(picture, remark)
            yield picture
    except (PyrosetError, PyrosetWarning):
        raise
    except UnidentifiedImageError:
        if header[8:] in _HEIC_BRANDS and "HEIF" not in formats_read():
            raise PyrosetError('HEIC needs an extra: pip install ".[heic]"') from None
        if header.startswith(tiff.SIGNATURES):
            raise PyrosetError("TIFFs of this colour space and layout are not read; save it as grey or RGB") from None
        raise PyrosetError("not an image that Pillow can open" if header else "the file is empty") from None
    except Image.DecompressionBombError:
        raise TooManyPixels(f"the image has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Exception as error:  # the decoders raise a dozen kinds on a damaged file
        raise PyrosetError(getattr(error, "strerror", None) or first_line(error)) from None


def _file_behind(picture: Any, stack: ExitStack) -> IO[bytes] | None:
    """The file of a caller's picture, if it may hold more than Pillow shows, and the picture has not been changed."""
    if picture.format not in ("PNG", "PPM", "TIFF") or picture.mode in ("1", "P", "PA"):
        return None
    # If the file is closed, gone or replaced, the picture is all that there is.
    with suppress(Exception), ExitStack() as trial:
        file = picture.fp or (trial.enter_context(open(picture.filename, "rb")) if picture.filename else picture._fp)  # noqa: SLF001
        trial.callback(file.seek, file.tell())  # Pillow reads an animation's next frame from there
        fresh = Image.open(file, formats=[picture.format])
        if picture.format == "TIFF" or (_is_16_bit_colour(fresh) and not picture.tell()):
            fresh.seek(picture.tell())
            if picture.tile or (fresh.size == picture.size and fresh.tobytes() == picture.tobytes()):
                stack.push(trial.pop_all())
                return file
    return None


def _check_pages(picture: Any, remark: Remark) -> None:
    if getattr(picture, "is_animated", False):
        try:
            count = f"{picture.n_frames:,}"
        except Exception:  # a later page is damaged, which does not harm the first
            count = "several"
        picture.seek(0)
        remark(f"has {count} pages or frames, and only the first is read")


def turn_upright(picture: Image.Image) -> Image.Transpose | None:
    """From the orientation tag alone: `ImageOps.exif_transpose` writes every tag again, and fails on a mistyped one."""
    return _UPRIGHT.get(_orientation(picture.getexif))


def _orientation(read_exif: Callable[[], Image.Exif]) -> int:
    try:
        return int(read_exif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError):  # the EXIF block is damaged, which viewers pass over too
        return 1


def _is_16_bit_colour(picture: Any) -> bool:
    """Of a PNG or PPM that is not yet loaded. Pillow would keep only 8 of those bits."""
    if picture.format not in ("PNG", "PPM") or picture.mode not in ("RGB", "RGBA") or not picture.tile:
        return False
    codec, _, _, arguments = picture.tile[0]
    return ";16" in arguments if codec == "zip" else codec == "ppm" and arguments[-1] == FULL_SCALE


def _stored(picture: Any, remark: Remark | None) -> Stored | None:
    """None if Pillow's 8 bits are all that there is."""
    if not isinstance(picture, Image.Image):
        return tiff.read_page(picture, remark)
    if picture.mode.startswith(("I", "F")):
        values, clear = np.atleast_3d(np.asarray(picture)), picture.info.get("transparency")
        return Stored.of(values, None if clear is None else (values != clear) * np.uint16(FULL_SCALE))
    return _read_16_bit_colour(picture) if _is_16_bit_colour(picture) else None


def _read_16_bit_colour(picture: Any) -> Stored:
    if picture.format == "PPM":
        picture.fp.seek(picture.tile[0][2])
        if len(content := picture.fp.read(size := 6 * picture.width * picture.height)) < size:
            raise PyrosetError("the file is cut short")
        return Stored.of(np.frombuffer(content, ">u2").reshape(picture.height, picture.width, 3))
    picture.fp.seek(0)
    pixels = imagecodecs.png_decode(picture.fp.read())
    return Stored.of_16_bit(pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels)


def _to_8_bit(stored: Stored, levels: Levels | None, remark: Remark | None) -> Image.Image:
    pixels = stored.to_bytes(levels, remark)
    if levels is None and is_16_bit(stored.colours) and stored.colours.shape[2] == 3:
        # A model with no 16-bit scale, as all of format 1 are, takes the high byte of colour, as Pillow does.
        pixels = (np.dstack([x for x in stored if x is not None]) >> 8).astype(np.uint8)
    return as_picture(pixels)


def _flatten(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")
