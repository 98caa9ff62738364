"""A list of images that are read only when needed, and what Python callers may pass as one."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
import torch
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.data.pictures import Frame
from pyroset.data.stores import Array, Files, Store

ImageInput: TypeAlias = "np.ndarray | torch.Tensor | Sequence[Image.Image | str | os.PathLike[str] | np.ndarray]"
LabelInput: TypeAlias = "np.ndarray | torch.Tensor | Sequence[int | str]"

UNKNOWN = "unknown"
"""The label of an image of no known class."""

_NAMED_IN_WARNINGS = 20


@dataclass(frozen=True, eq=False)
class Images:
    """N images, each at some index of some store, with a label each ("" for none)."""

    stores: tuple[Store, ...]
    store_numbers: np.ndarray
    """[N] Which of `stores` holds each image."""
    indices: np.ndarray
    """[N] Each image's index in its store."""
    labels: np.ndarray
    digests: np.ndarray
    """[N] A hash of each image's content. Zero until `identified`."""
    shapes: np.ndarray
    """[N, 3] Height, width and channels; (D, 1, 1) for features. Zero until `identified`."""

    @classmethod
    def of(cls, store: Store, labels: np.ndarray | None = None) -> Self:
        count = len(store)
        if labels is None:
            labels = np.full(count, "")
        if len(labels) != count:
            raise PyrosetError(f"there are {count:,} images but {len(labels):,} labels")
        digests, shapes = np.zeros(count, np.int64), np.zeros((count, 3), np.int64)
        return cls((store,), np.zeros(count, int), np.arange(count), labels, digests, shapes)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        parts = [part for part in parts if len(part)] or [cls.of(Files([]))]
        offsets = np.cumsum([0] + [len(part.stores) for part in parts])
        return cls(
            tuple(store for part in parts for store in part.stores),
            np.concatenate([part.store_numbers + offset for part, offset in zip(parts, offsets, strict=False)]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.digests for part in parts]),
            np.concatenate([part.shapes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        columns = (self.store_numbers, self.indices, self.labels, self.digests, self.shapes)
        return type(self)(self.stores, *(column[which] for column in columns))

    @property
    def holds_features(self) -> bool:
        """Whether these are ready-made features [N, D], and not pictures."""
        return self.stores[self.store_numbers[0]].holds_features

    def labelled(self, labels: np.ndarray | str) -> Self:
        return replace(self, labels=np.broadcast_to(labels, len(self)))

    def names(self) -> list[str]:
        return [store.name(index) for store, indices in self.stretches() for index in indices.tolist()]

    def pictures(self) -> Iterator[Image.Image]:
        """Each image at its own size, read when its turn comes."""
        return (store.picture(index) for store, indices in self.stretches() for index in indices.tolist())

    def batches(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def stretches(self) -> Iterator[tuple[Store, np.ndarray]]:
        """Each unbroken stretch of images from one store, with their indices in it."""
        starts = np.flatnonzero(np.diff(self.store_numbers, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(self)]):
            yield self.stores[self.store_numbers[start]], self.indices[start:stop]

    def read(self, frame: Frame | None) -> np.ndarray:
        """Every image, as `Store.read` gives it. The first that cannot be read raises an error that names it."""
        values, errors = self.read_what_can_be(frame)
        for position, cause in errors.items():
            raise PyrosetError(f"{self[position : position + 1].names()[0]}: {cause}")
        return values

    def read_what_can_be(self, frame: Frame | None) -> tuple[np.ndarray, dict[int, str]]:
        """The readable images, and by position, why each other one is missing."""
        blocks, errors, position = [], {}, 0
        for store, indices in self.stretches():
            try:
                blocks.append(store.read(indices, frame))
            except PyrosetError:
                for offset in range(len(indices)):
                    try:
                        blocks.append(store.read(indices[offset : offset + 1], frame))
                    except PyrosetError as error:
                        errors[position + offset] = str(error)
            position += len(indices)
        if len({block.shape[1:] for block in blocks}) > 1:
            raise PyrosetError("the arrays of features differ in width")
        blocks = blocks or [np.zeros((0, *frame.shape), np.uint8) if frame else np.zeros((0, 0), np.float32)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks), errors

    def identified(self) -> Self:
        """Decode each image once, for its digest and shape. Unreadable files are named and left out."""
        digests, shapes, unreadable = self.digests.copy(), self.shapes.copy(), []
        for position in progress(np.flatnonzero(~shapes.any(1)).tolist(), "reading"):
            store, index = self.stores[self.store_numbers[position]], int(self.indices[position])
            try:
                digests[position], shapes[position] = store.identify(index)
            except PyrosetError as error:
                if isinstance(store, Array):  # one bad image means that the whole array was prepared wrongly
                    raise PyrosetError(f"{store.name(index)}: {error}") from None
                unreadable.append(f"skipped {store.name(index)}: {error}")
        for message in unreadable[:_NAMED_IN_WARNINGS]:
            warn(message)
        if len(unreadable) > _NAMED_IN_WARNINGS:
            warn(f"skipped {len(unreadable) - _NAMED_IN_WARNINGS:,} more unreadable images")
        return replace(self, digests=digests, shapes=shapes)[shapes[:, 0] > 0]

    def distinct(self) -> Self:
        """The first copy of each identified image, in order."""
        return self[np.sort(np.unique(self.digests, return_index=True)[1])]

    def without(self, digests: np.ndarray) -> Self:
        return self[~np.isin(self.digests, digests)]


NO_IMAGES = Images.of(Files([]))


def _as_array(values: "np.ndarray | torch.Tensor") -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values


def as_images(images: "ImageInput | Images", name: str = "images") -> Images:
    if isinstance(images, Images):
        return images
    if isinstance(images, np.ndarray | torch.Tensor):
        array = _as_array(images)
        if array.dtype.kind not in "UO" or array.ndim != 1:  # those hold paths or PIL images
            return NO_IMAGES if array.shape[:1] == (0,) else Images.of(Array(array, name))
    if isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise PyrosetError(f"{name} must be an array or a list; put a single {type(images).__name__} in a list")
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in images]
    if all(isinstance(item, str | Image.Image) for item in items):
        return Images.of(Files(items))  # type: ignore[arg-type]
    if all(isinstance(item, np.ndarray | torch.Tensor) for item in items):
        arrays = [_as_array(item) for item in items]  # type: ignore[arg-type]
        return Images.join(Images.of(Array(array[None], f"{name}[{i}]")) for i, array in enumerate(arrays))
    raise PyrosetError(f"{name} must hold paths and PIL images, or else arrays")


def class_name(text: str) -> str:
    """macOS stores accents decomposed, and "Unknown" means "unknown"."""
    name = unicodedata.normalize("NFC", text).strip()
    return UNKNOWN if name.casefold() == UNKNOWN else name


def as_labels(labels: LabelInput) -> np.ndarray:
    values = np.asarray(_as_array(labels) if isinstance(labels, torch.Tensor) else labels)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise PyrosetError(f"labels must be one integer or string an image; their shape is {list(values.shape)}")
    names = []
    for label in values.ravel().tolist():
        whole = isinstance(label, int | np.integer) or (isinstance(label, float) and label.is_integer())
        text = label.decode(errors="replace") if isinstance(label, bytes) else label
        if not whole and not (isinstance(text, str) and text.strip()):
            raise PyrosetError(f"labels must be integers or non-empty strings; found {label!r}")
        names.append(str(int(label)) if whole else class_name(text))
    return np.array(names, str)
