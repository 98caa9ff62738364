"""A list of images that are read only when needed."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.base.threads import map_in_threads, n_threads
from pyroset.data.pixels import Frame
from pyroset.data.scale import InputScale
from pyroset.data.skipped import skip
from pyroset.data.stores import Array, Files, Identity, Store

_NAMED_IN_WARNINGS = 20
_IDENTIFIED_PER_TASK = 16


class Batch(NamedTuple):
    images: "Samples"
    values: np.ndarray
    """Of the readable images, as `Store.read` gives them."""
    errors: dict[int, str]
    """Why each other image is missing, by its position in `images`."""
    start: int = 0
    """The position of its first image among those that `read_ahead` reads."""

    def whole(self) -> np.ndarray:
        """`values`, if no image is missing. Otherwise an error names the first that is."""
        for position, cause in self.errors.items():
            raise PyrosetError(f"{self.images[position : position + 1].names()[0]}: {cause}")
        return self.values


@dataclass(frozen=True, eq=False)
class Samples:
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
    groups: np.ndarray
    """[N] Images that share a number other than zero are in one group."""

    @classmethod
    def of(cls, store: Store, labels: np.ndarray | None = None) -> Self:
        count = len(store)
        labels = np.full(count, "") if labels is None else one_label_each(labels, count)
        digests, shapes = np.zeros(count, np.int64), np.zeros((count, 3), np.int64)
        return cls((store,), np.zeros(count, int), np.arange(count), labels, digests, shapes, np.zeros_like(digests))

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
            np.concatenate([part.groups for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        columns = (self.store_numbers, self.indices, self.labels, self.digests, self.shapes, self.groups)
        return type(self)(self.stores, *(column[which] for column in columns))

    @property
    def holds_features(self) -> bool:
        """Whether these are ready-made features [N, D], and not pictures."""
        return self.stores[self.store_numbers[0]].holds_features

    def labelled(self, labels: np.ndarray | str) -> Self:
        return replace(self, labels=np.broadcast_to(labels, len(self)))

    @property
    def group_ids(self) -> np.ndarray:
        """[N] `groups`, with each other identified image as a group of its own."""
        return np.where(self.groups == 0, self.digests, self.groups)

    @property
    def random_order(self) -> np.ndarray:
        """[N] Indices by content, so they stay much the same when identified images are renamed or added."""
        return self.digests.argsort()

    def with_group_ids(self, ids: np.ndarray) -> Self:
        return replace(self, groups=ids)

    def in_groups(self, names: Iterable[str]) -> Self:
        """An image with the name "" is in none."""
        hashes = (
            name and hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=8).digest() for name in names
        )
        return self.with_group_ids(np.array([int.from_bytes(x or b"", signed=True) for x in hashes], np.int64))

    def names(self) -> list[str]:
        return [store.name(index) for store, indices in self.stretches() for index in indices.tolist()]

    def pictures(self) -> Iterator[Image.Image]:
        """Each image at its own shape, read when its turn comes."""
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
        return self.read_what_can_be(frame).whole()

    def read_what_can_be(self, frame: Frame | None) -> Batch:
        parts: list[Batch] = []
        start = 0
        for store, indices in self.stretches():
            stretch, start = self[start : start + len(indices)], start + len(indices)
            try:
                parts.append(Batch(stretch, store.read(indices, frame), {}))
            except PyrosetError as error:
                if len(stretch) == 1:
                    parts.append(Batch(stretch, _no_values(frame), {0: str(error)}))
                else:
                    parts += [image.read_what_can_be(frame) for image in stretch.batches(1)]
        return _joined(self, parts, frame)

    def read_ahead(self, frame: Frame | None, batch_size: int, title: str) -> Iterable[Batch]:
        """Threads decode the next batches while the caller works on this one. `title` names that work's progress."""
        batches = (x._replace(start=n * batch_size) for n, x in enumerate(self._read_ahead(frame, batch_size)))
        return progress(batches, title, ceil(len(self) / batch_size))

    def _read_ahead(self, frame: Frame | None, batch_size: int) -> Iterator[Batch]:
        if len(self) < 2 or not any(store.is_slow_to_read(frame) for store, _ in self.stretches()):
            yield from (batch.read_what_can_be(frame) for batch in self.batches(batch_size))
            return
        size = ceil(min(batch_size, len(self)) / n_threads())
        tasks = (task for batch in self.batches(batch_size) for task in batch.batches(size))
        with closing(map_in_threads(partial(Samples.read_what_can_be, frame=frame), tasks)) as done:
            for batch in self.batches(batch_size):
                yield _joined(batch, list(islice(done, ceil(len(batch) / size))), frame)

    def with_scale(self, scale: InputScale) -> Self:
        """Digests are of the values as read, so a new scale discards them."""
        if all(store.scale == scale for store in self.stores):
            return self
        stores = tuple(store.with_scale(scale) for store in self.stores)
        return replace(self, stores=stores, digests=np.zeros_like(self.digests), shapes=np.zeros_like(self.shapes))

    def identified(self, *, will_read: bool = True) -> Self:
        """Decode each image for its digest and shape. Unreadable files are named and left out.

        If the caller `will_read` the images, what is decoded is kept for that.
        """
        digests, shapes, unreadable = self.digests.copy(), self.shapes.copy(), []
        positions = np.flatnonzero(~shapes.any(1))
        identities = progress(_identify(self[positions], will_read), "reading", len(positions))
        for position, identity in zip(positions.tolist(), identities, strict=True):
            if not isinstance(identity, str):
                digests[position], shapes[position] = identity
                continue
            store = self.stores[self.store_numbers[position]]
            name = store.name(int(self.indices[position]))
            if isinstance(store, Array):  # one bad image means that the whole array was prepared wrongly
                raise PyrosetError(f"{name}: {identity}")
            skip([name], identity)
            unreadable.append(f"skipped {name}: {identity}")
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


def one_label_each(labels: np.ndarray, count: int, name: str = "images") -> np.ndarray:
    """`labels`, if they are as many as the images, which the error calls `name`."""
    if len(labels) != count:
        raise PyrosetError(f"there are {count:,} {name} but {len(labels):,} labels")
    return labels


def _no_values(frame: Frame | None) -> np.ndarray:
    return np.zeros((0, *frame.shape), np.uint8) if frame else np.zeros((0, 0), np.float32)


def _joined(images: Samples, parts: list[Batch], frame: Frame | None) -> Batch:
    errors, start = dict[int, str](), 0
    for part in parts:
        errors |= {start + position: cause for position, cause in part.errors.items()}
        start += len(part.images)
    blocks = [part.values for part in parts if len(part.values)] or [_no_values(frame)]
    if len({block.shape[1:] for block in blocks}) > 1:
        raise PyrosetError("the arrays of features differ in width")
    return Batch(images, blocks[0] if len(blocks) == 1 else np.concatenate(blocks), errors)


def _identify(images: Samples, will_read: bool) -> Iterator[Identity | str]:
    """Each image's identity, or why it has none."""

    def identify_one(store: Store, index: int) -> Identity | str:
        try:
            return store.identify(index, will_read=will_read)
        except PyrosetError as error:
            return str(error)

    def identify(task: Samples) -> list[Identity | str]:
        return [identify_one(store, index) for store, indices in task.stretches() for index in indices.tolist()]

    if any(isinstance(store, Files) for store, _ in images.stretches()):
        size = min(_IDENTIFIED_PER_TASK, ceil(len(images) / n_threads()))
        return chain.from_iterable(map_in_threads(identify, images.batches(size)))
    return chain.from_iterable(map(identify, images.batches(1024)))


NO_SAMPLES = Samples.of(Files([]))
