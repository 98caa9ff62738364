"""The two places where images lie: an array, and separate files or PIL images."""

import copy
import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.decoding import Decoded, Source, decode, read_16_bit_quantiles, shrink_factor
from pyroset.data.kept import keep
from pyroset.data.pixels import Frame, check_levels, is_16_bit, quantiles, require_within_limit, to_bytes
from pyroset.data.scale import MIN_GREY_LEVELS, InputScale

_CHANNELS = (1, 3, 4)
_NAMED_IN_REMARKS = 5
_LARGEST_FEATURE = 1e15  # its square must fit in float32
_CALLERS_PICTURES = threading.Lock()  # one may be listed twice, and Pillow loads it in place

Identity = tuple[int, tuple[int, int, int]]
"""A hash of an image's content, whatever its file format; and its height, width and channels."""


def _identity(values: np.ndarray) -> Identity:
    if values.ndim == 3 and (values[..., 1:] == values[..., :1]).all():
        values = values[..., 0]
    content = hashlib.blake2b(str(values.shape).encode() + values.tobytes(), digest_size=8)
    height, width, channels = (*values.shape, 1, 1)[:3]
    return int.from_bytes(content.digest(), signed=True), (height, width, channels)


def _identity_of_picture(decoded: Decoded, scale: InputScale) -> Identity:
    """Where the scale leaves a 16-bit image few grey levels, distinct ones may look alike, so its own values count."""
    digest, (_, _, channels) = _identity(pixels := np.asarray(decoded.picture))
    if decoded.deep_pixels is not None and scale.levels is not None and np.ptp(pixels) < MIN_GREY_LEVELS:
        digest, _ = _identity(np.atleast_3d(decoded.deep_pixels)[..., :3])
    return digest, (decoded.full_size[1], decoded.full_size[0], channels)


class Store(ABC):
    """Reading an image raises `PyrosetError` with the cause alone; callers add the image's name."""

    holds_features = False
    is_strict = True
    """As `decode` takes it. Off only to find the images that a saved run was fitted on."""

    def __init__(self) -> None:
        self.scale = InputScale()
        self._remarked_on: set[int] = set()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def decode(self, index: int, min_side: int | None) -> Decoded: ...

    @abstractmethod
    def quantiles(self, index: int) -> np.ndarray | None:
        """Of a 16-bit image's values, as `pixels.quantiles` gives them; None for any other image."""

    def with_scale(self, scale: InputScale) -> Self:
        store = copy.copy(self)
        store.scale = scale
        return store

    def picture(self, index: int, frame: Frame | None = None) -> Image.Image:
        """At its own shape, and large enough for `frame`."""
        return self.decode(index, self.scale.min_side_for(frame)).picture

    def is_slow_to_read(self, frame: Frame | None) -> bool:
        """Whether each image must be decoded or resized, which threads speed up."""
        return True

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        """[n, H, W, C] uint8, or with no frame, ready-made features [n, D]."""
        if frame is None:
            raise PyrosetError("with encoder 'none' the input must be an array of features [N, D], not images")
        return np.stack([frame.fit(self.picture(index, frame)) for index in indices])

    def identify(self, index: int, *, will_read: bool = True) -> Identity:
        """If the caller `will_read` the image later, the store may keep what it decodes."""
        return _identity_of_picture(self.decode(index, self.scale.min_side), self.scale)

    def _remark(self, index: int, text: str) -> None:
        """Warn once for an image, however often it is read, and of the first few images only."""
        if index not in self._remarked_on and len(self._remarked_on) < _NAMED_IN_REMARKS:
            self._remarked_on.add(index)
            more = " (any further such images go unnamed)" if len(self._remarked_on) == _NAMED_IN_REMARKS else ""
            warn(f"{self.name(index)} {text}{more}")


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


FileItem: TypeAlias = str | Content | Image.Image


class Files(Store):
    def __init__(self, items: Sequence[FileItem]) -> None:
        super().__init__()
        self.items = items
        self._kept: dict[tuple[int, InputScale], tuple[Callable[[], Image.Image], tuple[int, int]]] = {}

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        if isinstance(item := self.items[index], Image.Image):
            return f"image {index}"
        return item if isinstance(item, str) else item.name

    def decode(self, index: int, min_side: int | None) -> Decoded:
        if kept := self._kept.get((index, self.scale)):
            picture, size = kept
            if shrink_factor(min(size), min_side) == shrink_factor(min(size), self.scale.min_side):
                return Decoded(picture(), size)
        return self._decode_source(index, min_side)

    def _decode_source(self, index: int, min_side: int | None) -> Decoded:
        source = self._source(index)
        with _CALLERS_PICTURES if isinstance(source, Image.Image) else nullcontext():
            return decode(source, self.scale.levels, partial(self._remark, index), min_side, strict=self.is_strict)

    def quantiles(self, index: int) -> np.ndarray | None:
        return read_16_bit_quantiles(self._source(index))

    def identify(self, index: int, *, will_read: bool = True) -> Identity:
        decoded = self._decode_source(index, self.scale.min_side)
        if will_read and (index, self.scale) not in self._kept and (picture := keep(decoded.picture)):
            self._kept[index, self.scale] = picture, decoded.full_size
        return _identity_of_picture(decoded, self.scale)

    def _source(self, index: int) -> Source:
        item = self.items[index]
        return item.read() if isinstance(item, Content) else item


class Array(Store):
    """Images [N, H, W, C], or features [N, D]. `key` names the array within the file `origin`."""

    def __init__(self, array: np.ndarray, origin: str, key: str = "", columns: tuple[str, ...] | None = None) -> None:
        super().__init__()
        self.origin, self.key, self.columns = origin, key, columns
        self.array = _channels_last(array, origin)
        self.holds_features = self.array.ndim == 2

    def __len__(self) -> int:
        return len(self.array)

    def name(self, index: int) -> str:
        return f"{self.origin}:{self.key}[{index}]" if self.key else f"{self.origin}[{index}]"

    def decode(self, index: int, min_side: int | None) -> Decoded:
        if self.holds_features:
            shape = list(self.array.shape)
            raise PyrosetError(f"shape {shape} is not a batch of images: use [N, H, W], or encoder 'none' for features")
        pixels = self._pixels([index])[0]
        decoded = decode(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), min_side=min_side)
        return decoded._replace(deep_pixels=self.array[index]) if is_16_bit(self.array) else decoded

    def quantiles(self, index: int) -> np.ndarray | None:
        return quantiles(self.array[index]) if is_16_bit(self.array) and not self.holds_features else None

    def is_slow_to_read(self, frame: Frame | None) -> bool:
        return frame is not None and (self.array.shape[1:] != frame.shape or frame.short_side is not None)

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        if frame is None and self.holds_features:
            return self.scale.to_float32(self.scale.select_columns(self.array[indices], self.columns))
        if frame is not None and not self.is_slow_to_read(frame):
            return self._pixels(indices)
        return super().read(indices, frame)

    def identify(self, index: int, *, will_read: bool = True) -> Identity:
        if not self.holds_features:
            _, height, width, channels = self.array.shape
            if channels == 4 or is_16_bit(self.array) or shrink_factor(min(height, width), self.scale.min_side) > 1:
                return super().identify(index)
            return _identity(self._pixels([index])[0])
        features = self.read(np.array([index]), None)[0]
        if (sizes := np.abs(features)).max(initial=0) > _LARGEST_FEATURE:
            raise PyrosetError(f"feature {sizes.argmax()} is over {_LARGEST_FEATURE:g} times what is usual for it")
        return _identity(features)

    def _pixels(self, indices: np.ndarray | list[int]) -> np.ndarray:
        values = self.array[indices]
        if is_16_bit(values) and self.is_strict:
            for index, image in zip(indices, values, strict=True):
                check_levels(image, self.scale.levels, partial(self._remark, int(index)))
        return to_bytes(values, self.scale.levels)


class Framed(Array):
    """Images that were read for an encoder once already, and must not be scaled or cropped again."""

    def __init__(self, array: np.ndarray, origin: str, names: Sequence[str] = ()) -> None:
        super().__init__(array, origin)
        self._names = names

    def name(self, index: int) -> str:
        return self._names[index] if self._names else super().name(index)

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        is_as_read = frame is None or frame.shape == self.array.shape[1:]
        return self.array[indices] if is_as_read else super().read(indices, frame)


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
    return array
