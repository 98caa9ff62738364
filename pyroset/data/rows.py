"""What a row of `Samples` points to, and the one function that decodes it.

Reading raises `PyrosetError` with the cause alone, and callers add the image's name.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.data.decoding import Decoded, Header, decode, read_header, read_quantiles, refuse_raw_name, shrink_factor
from pyroset.data.pixels import (
    Frame,
    Remark,
    Stored,
    are_floats,
    is_16_bit,
    is_alpha,
    quantiles,
    require_within_limit,
    to_bytes,
)
from pyroset.data.scale import MIN_GREY_LEVELS, InputScale
from pyroset.data.spool import keep
from pyroset.data.thumbnails import as_picture

_CHANNELS = (1, 3, 4)
_ALPHA_SAMPLE = 64  # images, by which a fourth channel is judged
_LARGEST_FEATURE = 1e15  # its square must fit in float32
_CALLERS_PICTURES = threading.Lock()  # one may be listed twice, and Pillow loads it in place
_THIS_THREAD = threading.local()


@dataclass(frozen=True)
class Content:
    """An image file that has no path of its own, such as a member of an archive."""

    name: str
    read: Callable[[], bytes]

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        return cls(name, partial(bytes, content))

    @classmethod
    def unreadable(cls, name: str, cause: str) -> Self:
        return cls(name, partial(_refuse, cause))


def _refuse(cause: str) -> bytes:
    raise PyrosetError(cause)


@dataclass(eq=False)
class Array:
    """The source of many rows: images [N, H, W, C], or features [N, D]. `key` names it within the file `origin`."""

    values: np.ndarray
    origin: str
    key: str = ""
    columns: tuple[str, ...] | None = None
    framed_from: Sequence[str] | None = None
    """The images' names, if they were read for an encoder once already, and must not be scaled or cropped again."""

    def __post_init__(self) -> None:
        self.values = _channels_last(self.values, self.origin)

    def is_read_at_once(self, frame: Frame | None) -> bool:
        """Whether its rows need neither decoding nor resizing."""
        if frame is None:
            return self.values.ndim == 2
        return self.values.shape[1:] == frame.shape and (frame.short_side is None or self.framed_from is not None)

    def read(self, indices: np.ndarray, scale: InputScale, remark: Remark | None) -> np.ndarray:
        """As float32 features or uint8 pixels. `remark` is as for `decode_row`, and so for one row."""
        values = self.values[indices]
        if self.framed_from is not None:
            return values
        if values.ndim == 2:
            return scale.to_float32(scale.select_columns(values, self.columns))
        if is_16_bit(values) and (remark or values.shape[3] == 4):
            return np.stack([Stored.of_16_bit(x).to_bytes(scale.levels, remark) for x in values])
        if are_floats(scale.levels) and values.dtype not in (np.uint8, bool) and not is_16_bit(values):
            raise PyrosetError(
                f"a {values.dtype} array may or may not be on the scale of the model's signed or float images; give "
                "files or PIL images for that scale, or else uint8"
            )
        return to_bytes(values, scale.levels)


@dataclass(frozen=True, eq=False)
class Kept:
    """A file that was decoded to identify it. Its picture is kept on disk, so that a fit need not decode it again."""

    file: "Source"
    scale: InputScale
    picture: Callable[[], Image.Image]
    full_size: tuple[int, int]


class Scene:
    """An image that holds objects. Their rows share it, so that it is decoded once for them all.

    Each thread keeps the last that it read, and the others can read any that is kept.
    """

    def __init__(self, source: "Source", index: int = 0) -> None:
        self.source, self.index, self.name = source, index, name_of(source, index)
        self.digest = 0
        """A hash of its content, once it has been decoded."""
        self._lock, self._decoded = threading.Lock(), weakref.WeakValueDictionary[Any, Image.Image]()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Scene, (self.source, self.index)

    @cached_property
    def header(self) -> Header:
        if holds_features(source := self.source):
            raise PyrosetError("boxes need images, and this is a row of features")
        if isinstance(source, Array):
            return Header((source.values.shape[2], source.values.shape[1]))
        with _CALLERS_PICTURES if isinstance(source, Image.Image) else nullcontext():
            return read_header(_as_file(source))  # type: ignore[arg-type]

    @cached_property
    def quantiles(self) -> np.ndarray | None:
        return quantiles_of_row(self.source, self.index)

    def picture(self, scale: InputScale, remark: Remark | None = None) -> Image.Image:
        """At its full size."""
        with self._lock:
            if (picture := self._decoded.get(scale.levels)) is None:
                picture = decode_row(self.source, self.index, replace(scale, min_side=None), None, remark).picture
                if picture.size != self.header.size:
                    raise PyrosetError("its header does not say that it is turned; save it again")
                self.digest = _identity(np.asarray(picture.reduce(shrink_factor(min(picture.size), 256))))[0]
                self._decoded[scale.levels] = picture
        _THIS_THREAD.kept = weakref.WeakKeyDictionary({self: picture})
        return picture


@dataclass(frozen=True, eq=False)
class Crop:
    """One object. It is read as its box would be, had that been cut out and saved."""

    EMPTY: ClassVar[str] = "the box is empty, or lies outside its image"
    scene: Scene
    box: tuple[float, ...]
    """Left, top, right and bottom, within the upright scene."""

    @property
    def pixels(self) -> tuple[int, int, int, int]:
        left, top, right, bottom = map(round, self.box)
        return left, top, right, bottom

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.pixels
        return right - left, bottom - top

    @property
    def is_empty(self) -> bool:
        return min(self.size) < 1

    @property
    def name(self) -> str:
        """As a web address names a part of a picture."""
        return "{}#xywh={},{},{},{}".format(self.scene.name, *self.pixels[:2], *self.size)


Source: TypeAlias = str | Content | Image.Image | Array | Crop | Kept


def crop_of(source: Source) -> Crop | None:
    source = source.file if isinstance(source, Kept) else source
    return source if isinstance(source, Crop) else None


def name_of(source: Source, index: int) -> str:
    match source:
        case Kept():
            return name_of(source.file, index)
        case Array() if source.framed_from is not None:
            return source.framed_from[index]
        case Array():
            return f"{source.origin}:{source.key}[{index}]" if source.key else f"{source.origin}[{index}]"
        case Content() | Crop():
            return source.name
    return source if isinstance(source, str) else f"image {index}"


def holds_features(source: Source) -> bool:
    return isinstance(source, Array) and source.values.ndim == 2


def decode_row(source: Source, index: int, scale: InputScale, frame: Frame | None, remark: Remark | None) -> Decoded:
    """At its own shape, and large enough for `frame`. With no `remark`, the image is not checked: it has been."""
    min_side = scale.min_side_for(frame)
    if isinstance(source, Kept):
        shrunk_by = (shrink_factor(min(source.full_size), side) for side in (min_side, scale.min_side))
        if source.scale == scale and len(set(shrunk_by)) == 1:
            return Decoded(source.picture(), source.full_size)
        return decode_row(source.file, index, scale, frame, remark)
    if isinstance(source, Crop):
        if source.is_empty:
            raise PyrosetError(source.EMPTY)
        factor = shrink_factor(min(source.size), min_side)
        return Decoded(source.scene.picture(scale, remark).reduce(factor, source.pixels), source.size)
    if isinstance(source, Array):
        if holds_features(source):
            shape = list(source.values.shape)
            raise PyrosetError(f"shape {shape} is not a batch of images: use [N, H, W], or encoder 'none' for features")
        decoded = decode(as_picture(source.read(np.array([index]), scale, remark)[0]), min_side=min_side)
        return decoded._replace(deep_pixels=source.values[index]) if is_16_bit(source.values) else decoded
    with _CALLERS_PICTURES if isinstance(source, Image.Image) else nullcontext():
        return decode(_as_file(source), scale.levels, remark, min_side)


def _as_file(source: str | Content | Image.Image) -> str | bytes | Image.Image:
    if isinstance(source, Content):
        refuse_raw_name(source.name)
        return source.read()
    return source


def quantiles_of_row(source: Source, index: int) -> np.ndarray | None:
    """Of a deep image's values, as `pixels.quantiles` gives them; None for any other image."""
    if isinstance(source, Kept):
        return quantiles_of_row(source.file, index)
    if isinstance(source, Crop):
        return source.scene.quantiles
    if isinstance(source, Array):
        is_deep = is_16_bit(source.values) and not holds_features(source)
        return quantiles(Stored.of_16_bit(source.values[index]).visible) if is_deep else None
    return read_quantiles(_as_file(source))


def identify_row(
    source: Source, index: int, scale: InputScale, remark: Remark | None, *, will_read: bool
) -> tuple[Source, int, tuple[int, int, int]]:
    """Where it is best read from now; a hash of its content, whatever its file format; and its shape."""
    if isinstance(source, Array) and holds_features(source):
        features = source.read(np.array([index]), scale, remark)[0]
        if (sizes := np.abs(features)).max(initial=0) > _LARGEST_FEATURE:
            raise PyrosetError(f"feature {sizes.argmax()} is over {_LARGEST_FEATURE:g} times what is usual for it")
        return source, *_identity(features)
    if isinstance(source, Array) and not is_16_bit(source.values):
        _, height, width, channels = source.values.shape
        if channels < 4 and shrink_factor(min(height, width), scale.min_side) == 1:  # so decoding would change nothing
            return source, *_identity(source.read(np.array([index]), scale, remark)[0])
    picture, (width, height), deep_pixels = decode_row(source, index, scale, None, remark)
    digest, (_, _, channels) = _identity(pixels := np.asarray(picture))
    if deep_pixels is not None and scale.levels is not None and np.ptp(pixels) < MIN_GREY_LEVELS:
        digest, _ = _identity(np.atleast_3d(deep_pixels)[..., :3])  # in so few levels, distinct ones may look alike
    if will_read and not isinstance(source, Array) and (kept := keep(picture)):
        source = Kept(source, scale, kept, (width, height))
    return source, digest, (height, width, channels)


def _identity(values: np.ndarray) -> tuple[int, tuple[int, int, int]]:
    if values.ndim == 3 and (values[..., 1:] == values[..., :1]).all():
        values = values[..., 0]
    content = hashlib.blake2b(str(values.shape).encode() + values.tobytes(), digest_size=8)
    height, width, channels = (*values.shape, 1, 1)[:3]
    return int.from_bytes(content.digest(), signed=True), (height, width, channels)


def _channels_last(array: np.ndarray, origin: str) -> np.ndarray:
    shape = list(array.shape)
    if array.dtype.kind not in "buif":
        raise PyrosetError(f"{origin} must hold numbers; its type is {array.dtype}")
    if array.ndim == 2:
        return array
    if array.ndim == 3:
        if shape[2] in _CHANNELS:
            raise PyrosetError(f"{origin} has shape {shape}, one image [H, W, C] or thin ones [N, H, W]; add an axis")
        array = array[..., None]
    elif array.ndim == 4 and shape[1] in _CHANNELS:
        if shape[3] in _CHANNELS:
            raise PyrosetError(f"{origin} has shape {shape}, which could be [N, H, W, C] or [N, C, H, W]")
        array = array.transpose(0, 2, 3, 1)
    elif array.ndim != 4 or shape[3] not in _CHANNELS:
        raise PyrosetError(f"{origin} has shape {shape}; use [N, H, W], [N, H, W, C] or [N, C, H, W], C in 1, 3, 4")
    require_within_limit(array.shape[2], array.shape[1])
    if array.shape[3] == 4 and len(array) and not is_alpha(array[:: 1 + len(array) // _ALPHA_SAMPLE, ..., 3]):
        raise PyrosetError(
            f"{origin} has shape {shape}, and its fourth channel may be another band, such as near infrared; give "
            "three channels, or if it is alpha, PIL images or PNG files"
        )
    return array
