"""A list of images that are read only when needed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.data.pixels import Frame
from pyroset.data.scale import InputScale
from pyroset.data.skipped import skip
from pyroset.data.stores import Array, Files, Store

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

    def with_scale(self, scale: InputScale) -> Self:
        """Digests are of the values as read, so a new scale discards them."""
        if all(store.scale == scale for store in self.stores):
            return self
        stores = tuple(store.with_scale(scale) for store in self.stores)
        return replace(self, stores=stores, digests=np.zeros_like(self.digests), shapes=np.zeros_like(self.shapes))

    def identified(self, *, quickly: bool = False) -> Self:
        """Decode each image once, for its digest and shape. Unreadable files are named and left out.

        `quickly` decodes large JPEGs at a smaller size. Those digests find duplicates, but must not be saved.
        """
        digests, shapes, unreadable = self.digests.copy(), self.shapes.copy(), []
        for position in progress(np.flatnonzero(~shapes.any(1)).tolist(), "reading"):
            store, index = self.stores[self.store_numbers[position]], int(self.indices[position])
            try:
                digests[position], shapes[position] = store.identify(index, quickly=quickly)
            except PyrosetError as error:
                if isinstance(store, Array):  # one bad image means that the whole array was prepared wrongly
                    raise PyrosetError(f"{store.name(index)}: {error}") from None
                skip([store.name(index)], str(error))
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
