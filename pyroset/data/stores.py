"""The two places where images lie: an array, and separate files or PIL images."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.data.pictures import Frame, flatten, read_picture, require_within_limit, to_bytes

_CHANNELS = (1, 3, 4)


def digest(values: np.ndarray) -> int:
    content = str(values.shape).encode() + values.tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


class Store(ABC):
    """Reading an image raises `PyrosetError` with the cause alone; callers add the image's name."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def picture(self, index: int) -> Image.Image: ...

    def values(self, index: int) -> np.ndarray:
        """The image at its own size: [H, W] if grey, else [H, W, 3]."""
        return np.asarray(self.picture(index))

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        """[n, H, W, C] uint8, or with no frame, ready-made features [n, D]."""
        if frame is None:
            raise PyrosetError("with encoder 'none' the input must be an array of features [N, D], not images")
        return np.stack([frame.fit(self.picture(index)) for index in indices])

    @property
    def holds_features(self) -> bool:
        return False

    def identify(self, index: int) -> tuple[int, tuple[int, int, int]]:
        """A hash of the content, whatever its file format, then height, width and channels."""
        values = self.values(index)
        if values.ndim == 3 and (values[..., 1:] == values[..., :1]).all():
            values = values[..., 0]
        height, width, channels = (*values.shape, 1, 1)[:3]
        return digest(values), (height, width, channels)


class Files(Store):
    def __init__(self, items: Sequence[str | Image.Image]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        item = self.items[index]
        return item if isinstance(item, str) else f"image {index}"

    def picture(self, index: int) -> Image.Image:
        item = self.items[index]
        return read_picture(Path(item) if isinstance(item, str) else item)


class Array(Store):
    """Images [N, H, W, C], or features [N, D]. `key` names the array within the file `origin`."""

    def __init__(self, array: np.ndarray, origin: str, key: str = "") -> None:
        self.origin, self.key = origin, key
        self.array = _channels_last(array, origin)

    def __len__(self) -> int:
        return len(self.array)

    def name(self, index: int) -> str:
        return f"{self.origin}:{self.key}[{index}]" if self.key else f"{self.origin}[{index}]"

    @property
    def holds_features(self) -> bool:
        return self.array.ndim == 2

    def picture(self, index: int) -> Image.Image:
        if self.holds_features:
            shape = list(self.array.shape)
            raise PyrosetError(f"shape {shape} is not a batch of images: use [N, H, W], or encoder 'none' for features")
        pixels = to_bytes(self.array[index])
        return flatten(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

    def values(self, index: int) -> np.ndarray:
        if self.holds_features:
            return self.read(np.array([index]), None)[0]
        return super().values(index) if self.array.shape[3] == 4 else to_bytes(self.array[index])

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        if frame is None and self.holds_features:
            with np.errstate(over="ignore"):
                features = self.array[indices].astype(np.float32, copy=False)
            if not np.isfinite(features).all():
                raise PyrosetError("some features are NaN or infinite")
            return features
        if frame is not None and self.array.shape[1:] == frame.shape and frame.short_side is None:
            return to_bytes(self.array[indices])
        return super().read(indices, frame)


class Framed(Array):
    """Images that were read for an encoder once already, and must not be cropped again."""

    def read(self, indices: np.ndarray, frame: Frame | None) -> np.ndarray:
        return self.array[indices]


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
