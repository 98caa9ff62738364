"""A list of images that are read only when needed, and what Python callers may pass as one."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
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

_NAMED_IN_WARNINGS = 20


@dataclass(frozen=True, eq=False)
class Images:
    """Rows of stores, with a label each ("" for none)."""

    stores: tuple[Store, ...]
    place: np.ndarray  # [N, 2]: store, row
    labels: np.ndarray
    identity: np.ndarray  # [N, 4]: digest, height, width, channels. Zero until `inspected`

    @classmethod
    def of(cls, store: Store, labels: np.ndarray | None = None) -> Self:
        count = len(store)
        if labels is not None and len(labels) != count:
            raise PyrosetError(f"there are {count:,} images but {len(labels):,} labels")
        place = np.column_stack([np.zeros(count, int), np.arange(count)])
        return cls((store,), place, np.full(count, "") if labels is None else labels, np.zeros((count, 4), np.int64))

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        parts = [part for part in parts if len(part)] or [cls.of(Files([]))]
        offsets = np.cumsum([0] + [len(part.stores) for part in parts])
        return cls(
            tuple(store for part in parts for store in part.stores),
            np.concatenate([part.place + np.array([start, 0]) for part, start in zip(parts, offsets, strict=False)]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.identity for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, place=self.place[rows], labels=self.labels[rows], identity=self.identity[rows])

    @property
    def digests(self) -> np.ndarray:
        return self.identity[:, 0]

    def labelled(self, labels: np.ndarray | str) -> Self:
        return replace(self, labels=np.broadcast_to(labels, len(self)))

    def names(self) -> list[str]:
        return [self.stores[store].name(row) for store, row in self.place.tolist()]

    def chunks(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def stretches(self) -> Iterator[tuple[Store, np.ndarray]]:
        """Each unbroken stretch of images from one store, with its rows."""
        for part in np.split(self.place, np.flatnonzero(np.diff(self.place[:, 0])) + 1) if len(self) else ():
            yield self.stores[part[0, 0]], part[:, 1]

    def read(self, frame: Frame | None) -> np.ndarray:
        """Every row, as `Store.read` gives it. The first that cannot be read raises an error that names it."""
        values, errors = self.read_what_can_be(frame)
        for row, cause in errors.items():
            raise PyrosetError(f"{self[row : row + 1].names()[0]}: {cause}")
        return values

    def read_what_can_be(self, frame: Frame | None) -> tuple[np.ndarray, dict[int, str]]:
        """The readable rows, and why each other row is missing."""
        blocks, errors, position = [], {}, 0
        for store, rows in self.stretches():
            try:
                blocks.append(store.read(rows, frame))
            except PyrosetError:
                for offset in range(len(rows)):
                    try:
                        blocks.append(store.read(rows[offset : offset + 1], frame))
                    except PyrosetError as error:
                        errors[position + offset] = str(error)
            position += len(rows)
        if len({block.shape[1:] for block in blocks}) > 1:
            raise PyrosetError("the arrays of features differ in width")
        blocks = blocks or [np.zeros((0, *frame.shape), np.uint8) if frame else np.zeros((0, 0), np.float32)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks), errors

    def inspected(self) -> Self:
        """Decode each image once, for its identity. Unreadable files are named and left out."""
        identity, unreadable = self.identity.copy(), []
        for index in progress(np.flatnonzero(identity[:, 1] == 0).tolist(), "reading"):
            store, row = self.stores[self.place[index, 0]], int(self.place[index, 1])
            try:
                identity[index] = store.identify(row)
            except PyrosetError as error:
                if isinstance(store, Array):  # a bad row means the whole array was prepared wrongly
                    raise PyrosetError(f"{store.name(row)}: {error}") from None
                unreadable.append(f"skipped {store.name(row)}: {error}")
        for message in unreadable[:_NAMED_IN_WARNINGS]:
            warn(message)
        if len(unreadable) > _NAMED_IN_WARNINGS:
            warn(f"skipped {len(unreadable) - _NAMED_IN_WARNINGS:,} more unreadable images")
        return replace(self, identity=identity)[identity[:, 1] > 0]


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
    return "unknown" if name.casefold() == "unknown" else name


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
