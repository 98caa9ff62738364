"""Which page of a TIFF file is its picture, and what that page's samples mean."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import IO, Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from pyroset.base.errors import PyrosetError
from pyroset.data.pixels import FULL_SCALE, MAX_PIXELS, Remark, Stored, TooManyPixels, is_alpha, require_within_limit

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_N_COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_UPRIGHT = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}  # steps through rows and columns


class RawFile(PyrosetError):
    def __init__(self, cause: str = "raw camera files are not read; export it as JPEG or TIFF") -> None:
        super().__init__(cause)


def open_page(file: IO[bytes], number: int, remark: Remark | None) -> Any:
    """The page of that `number`; or for 0, the first that is no thumbnail or mask. Its pixels are not yet read."""
    tiff = TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)  # or it would load all their pages
    if not tiff.pages:
        raise PyrosetError("the TIFF file is cut short, or has no page")
    first = tiff.pages.first
    if first.is_dng or any(x.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for x in _with_parts(first)):
        raise RawFile
    pictures = _pictures(tiff)
    page: Any = tiff.pages[number] if number else next(pictures, first)
    require_within_limit(page.imagewidth, page.imagelength)
    if max(page.size, prod(page.chunks)) > 4 * MAX_PIXELS:
        raise TooManyPixels(f"the image or one of its tiles holds more values than {MAX_PIXELS:,} pixels of 4 channels")
    if remark and (n_others := sum(1 for _ in pictures)):
        remark(f"has {1 + n_others:,} pages or frames, and only the first is read")
    return page


def _with_parts(page: Any) -> Iterator[Any]:
    yield page
    with suppress(Exception):  # a damaged part does not harm the page
        yield from (page.pages[index] for index in range(len(page.subifds or ())))


def _pictures(tiff: TiffFile) -> Iterator[Any]:
    seen = set()
    with suppress(Exception):  # a damaged page does not harm those before it
        for page in tiff.pages:
            if page.offset in seen:
                return
            seen.add(page.offset)
            yield from [x for x in _with_parts(page) if not (x.is_reduced or x.is_mask)][:1]


def is_for_pillow(page: Any) -> bool:
    """tifffile gives bare samples, so palettes, inks, other colour spaces and fewer bits than 8 go to Pillow."""
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) and page.bitspersample == 8
    if page.photometric in _N_COLOURS and np.min(page.bitspersample) >= 8 and not is_jpeg:
        return False
    if len(page.treeindex) > 1:
        raise PyrosetError("the TIFF's full picture lies in a SubIFD, in a form that is not read; save it again")
    if page.sampleformat != 1 or (page.shaped[0] > 1 and page.bitspersample != 8):
        kind = getattr(page.photometric, "name", page.photometric)
        raise PyrosetError(f"{kind} TIFFs of this depth and layout are not read; save it as grey or RGB")
    return True


def read_page(page: Any, remark: Remark | None) -> Stored:
    """Upright, with black lowest."""
    if page.dtype is None or page.dtype.kind not in "uif":
        kind = page.dtype or f"{page.bitspersample}-bit"
        raise PyrosetError(f"the TIFF holds {kind} samples, which are not read; save it as integers or floats")
    if page.imagedepth > 1:
        raise PyrosetError(f"the TIFF is a volume of shape {list(page.shape)}; save each slice as an image")
    ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if not page.is_contiguous and (len(ends) < prod(page.chunked) or max(ends) > page.parent.filehandle.size):
        raise PyrosetError("the TIFF file is cut short")  # tifffile would fill the rest with black
    values = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, 2).reshape(*page.shaped[2:4], -1)
    orientation = page.tags.valueof("Orientation")
    down, across = _UPRIGHT.get(orientation, (1, 1))
    values = values[::down, ::across].swapaxes(0, 1 if orientation in (5, 6, 7, 8) else 0)

    n_colours, n_channels = _N_COLOURS[page.photometric], values.shape[2]
    kinds = page.extrasamples[: n_channels - n_colours]
    if not kinds and n_channels == 4 and is_alpha(values[..., 3]):  # OpenCV leaves the tag out
        kinds = (EXTRASAMPLE.UNASSALPHA,)
    alpha_at = next((n_colours + at for at, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED), None)
    n_unread = n_channels - n_colours - (alpha_at is not None)
    if n_unread < 0 or (n_unread and not kinds) or (n_unread > 1 and n_colours == 1):
        raise PyrosetError(
            f"the TIFF has shape {list(values.shape)}, and does not say what its channels are; save it as grey or RGB"
        )
    if n_unread and remark:
        remark(f"has {n_channels} channels, and only its {'grey one is' if n_colours == 1 else 'RGB ones are'} read")

    colours, alpha = values[..., :n_colours], None
    full = 1 if values.dtype.kind == "f" else 2 ** (page.bitspersample - (values.dtype.kind == "i")) - 1
    if alpha_at is not None:
        opacity = values[..., [alpha_at]].astype(np.result_type(values, np.float32))
        if not 0 <= opacity.min() <= opacity.max() <= full:
            raise PyrosetError(f"the TIFF's alpha must lie in 0..{full}; save it without, if that is another band")
        if remark and np.ptp(opacity) and full / 16 <= opacity.max() < full:  # any fainter is refused
            remark("is laid on white by its alpha, which is nowhere opaque; if that is another band, save it without")
        alpha = np.rint(opacity * (FULL_SCALE / full)).astype(np.uint16)
        if kinds[alpha_at - n_colours] == EXTRASAMPLE.ASSOCALPHA:
            plain = colours.astype(opacity.dtype) * full / np.where(alpha > 0, opacity, full)
            colours = plain if values.dtype.kind == "f" else plain.clip(-full - 1, full).astype(values.dtype)
    if page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE:
        colours = ~colours if values.dtype.kind == "i" else full - colours
    return Stored.of(colours, alpha)
