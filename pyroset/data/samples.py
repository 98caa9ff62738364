"""The one table of images. A folder, an archive, a CSV, an array, a run's splits and a pool are all rows of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress, warn
from pyroset.base.threads import map_in_threads, n_threads
from pyroset.data.names import UNKNOWN, counted, natural_order
from pyroset.data.pixels import Frame, Remark, is_16_bit
from pyroset.data.rows import Array, Crop, Source, crop_of, decode_row, holds_features, identify_row, name_of
from pyroset.data.scale import InputScale
from pyroset.data.skipped import skip

UNKNOWN_TEST = "unknown: "
"""With a name after it, the split of an unknown test set."""
_NAMED_IN_WARNINGS, _NAMED_IN_REMARKS, _IDENTIFIED_PER_TASK = 20, 5, 16


class Batch(NamedTuple):
    images: "Samples"
    values: np.ndarray
    """Of the readable images: [n, H, W, C] uint8, or ready-made features [n, D]."""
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
    """N rows, whose images are read only when needed. Every array is a column, and is selected and joined as one."""

    sources: np.ndarray
    """[N] A `Source` each."""
    indices: np.ndarray
    """[N] Each row's place in its `Array`, or in the list that it came in."""
    labels: np.ndarray
    """[N] Empty for none."""
    splits: np.ndarray
    """[N] As given, "train", "val", "test", "negatives", "unlabeled" or an unknown test set. A fit turns "val" into
    "tuning" and "calibration", and a run may add "field" and "dropped"."""
    groups: np.ndarray
    """[N] Images that share a number other than zero are in one group."""
    digests: np.ndarray
    """[N] A hash of each image's content. Zero until `identified`."""
    shapes: np.ndarray
    """[N, 3] Height, width and channels; (D, 1, 1) for features. Zero until `identified`."""
    is_picked: np.ndarray
    """[N] Whether a person labelled it after a fit. Those are a biased sample, and never calibrate."""
    scale: InputScale = field(default_factory=InputScale)
    remarked_on: set[str] = field(default_factory=set)
    """Selections share it, so that an image draws one warning however often it is read."""

    @classmethod
    def of(cls, sources: Array | Sequence[Source], labels: np.ndarray | None = None) -> Self:
        if isinstance(sources, Array):
            column = np.full(len(sources.values), sources, object)
        else:
            column = np.fromiter(sources, object, len(sources))
        empty, zeros = np.full(len(column), ""), np.zeros(len(column), np.int64)
        labels = empty if labels is None else one_label_each(labels, len(column))
        shapes = np.zeros((len(column), 3), np.int64)
        return cls(column, np.arange(len(column)), labels, empty, zeros, zeros, shapes, zeros > 0)

    @classmethod
    def join(cls, tables: Iterable[Self]) -> Self:
        first, *others = [table for table in tables if len(table)] or [cls.of([])]
        scale = next((x.scale for x in (first, *others) if x.scale != InputScale()), first.scale)
        columns = [table.with_scale(scale).columns() for table in (first, *others)]
        joined: dict[str, Any] = {key: np.concatenate([x[key] for x in columns]) for key in columns[0]}
        return replace(first, scale=scale, **joined)

    def to_arrays(self, frame: Frame | None, kept: np.ndarray) -> dict[str, np.ndarray]:
        """To save, with names for sources. The rows of the mask `kept` may be gone later, so their pixels go too."""
        columns = {name: column for name, column in self.columns().items() if name not in ("sources", "indices")}
        return columns | {
            "names": np.array(self.names(), str),
            "kept": np.flatnonzero(kept),
            "values": self[kept].read(frame),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], scale: InputScale) -> Self:
        """Only the rows that were kept can be read. `find_samples` finds the others again."""
        table, kept = cls.of(arrays["names"].tolist()), arrays["kept"]
        if len(kept):
            table.sources[kept] = Array(arrays["values"], "kept", framed_from=arrays["names"][kept].tolist())
            table.indices[kept] = np.arange(len(kept))
        return replace(
            table, scale=scale, **{name: arrays[name] for name in table.columns().keys() - {"sources", "indices"}}
        )

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        return replace(self, **{name: column[which] for name, column in self.columns().items()})

    def batches(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def names(self) -> list[str]:
        return list(map(name_of, self.sources, self.indices.tolist()))

    def positions_in(self, whole: "Samples") -> np.ndarray:
        """[N] Of these rows in the table that they were selected from. Namesakes come in their order."""
        positions = defaultdict[str, list[int]](list)
        for position, name in reversed(list(enumerate(whole.names()))):
            positions[name].append(position)
        return np.array([positions[name].pop() for name in self.names()], np.int64)

    @property
    def holds_features(self) -> bool:
        """Whether these are ready-made features [N, D], and not pictures."""
        return holds_features(self.sources[0])

    # Objects in scenes

    @cached_property
    def crops(self) -> list[Crop | None]:
        return list(map(crop_of, self.sources))

    @property
    def has_boxes(self) -> bool:
        return any(self.crops)

    @property
    def boxes(self) -> np.ndarray:
        """[N, 4] NaN for a whole image."""
        return np.array([x.box if x else (np.nan,) * 4 for x in self.crops], np.float64).reshape(-1, 4)

    @property
    def scene_numbers(self) -> np.ndarray:
        """[N] Equal for the rows that are decoded as one."""
        return np.array([id(x.scene) if x else -1 - n for n, x in enumerate(self.crops)], np.int64)

    @property
    def scene_digests(self) -> np.ndarray:
        """[N] Of identified boxes, and zero for a whole image."""
        return np.array([x.scene.digest if x else 0 for x in self.crops], np.int64)

    def shares_scene(self, others: Self) -> np.ndarray:
        return np.isin(digests := self.scene_digests, others.scene_digests) & (digests != 0)

    def uncropped(self) -> Self:
        """With its scene in place of each box."""
        if not self.has_boxes:
            return self
        rows = zip(self.crops, self.sources, self.indices, strict=True)
        scenes = [(x.scene.source, x.scene.index) if x else (source, index) for x, source, index in rows]
        table = self.of([source for source, _ in scenes]).with_scale(self.scale)
        return replace(table, indices=np.array([index for _, index in scenes], np.int64))

    # Labels and groups

    def labelled(self, labels: np.ndarray | str) -> Self:
        return replace(self, labels=np.broadcast_to(labels, len(self)))

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.fitted_on.labels.tolist()) - {UNKNOWN}, key=natural_order)

    @property
    def group_ids(self) -> np.ndarray:
        """[N] `groups`, with each other identified image as a group of its own."""
        return np.where(self.groups == 0, self.digests, self.groups)

    def in_groups(self, names: Iterable[object]) -> Self:
        """An image with the name "" is in none."""
        texts = (str(name).encode(errors="backslashreplace") for name in names)
        hashes = (text and hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        return replace(self, groups=np.array([int.from_bytes(x, signed=True) for x in hashes], np.int64))

    # Splits

    def in_split(self, splits: np.ndarray | str) -> Self:
        return replace(self, splits=np.broadcast_to(splits, len(self)))

    def is_in(self, *splits: str) -> np.ndarray:
        return np.isin(self.splits, splits)

    def part(self, *splits: str) -> Self:
        """The rows of these splits, in their order."""
        return self[np.concatenate([np.flatnonzero(self.splits == name) for name in splits])]

    def parts(self) -> dict[str, Self]:
        return {name: self.part(name) for name in dict.fromkeys(self.splits.tolist())}

    def with_parts(self, **parts: Self) -> Self:
        """With these rows in place of those of the splits that they are named after."""
        return self.join([self[~self.is_in(*parts)], *(rows.in_split(name) for name, rows in parts.items())])

    def moved(self, which: np.ndarray, split: str) -> Self:
        """With the rows of the mask `which` at the end of `split`."""
        return self.join([self[~which], self[which].in_split(split)])

    @property
    def train(self) -> Self:
        return self.part("train")

    @property
    def negatives(self) -> Self:
        return self.part("negatives")

    @property
    def fitted_on(self) -> Self:
        """The known images that train, tune or calibrate."""
        return self.part("train", "tuning", "calibration")

    @property
    def is_unknown_test(self) -> np.ndarray:
        return np.strings.startswith(self.splits, UNKNOWN_TEST)

    @property
    def unknown_tests(self) -> dict[str, Self]:
        return {name.removeprefix(UNKNOWN_TEST): rows for name, rows in self[self.is_unknown_test].parts().items()}

    # Joins on the digest

    @property
    def random_order(self) -> np.ndarray:
        """[N] Indices by content, so they stay much the same when identified images are renamed or added."""
        return self.digests.argsort()

    def distinct(self) -> Self:
        """The first copy of each identified image, in order."""
        return self[np.sort(np.unique(self.digests, return_index=True)[1])]

    def is_among(self, digests: np.ndarray) -> np.ndarray:
        return np.isin(self.digests, digests)

    def without(self, digests: np.ndarray) -> Self:
        return self[~self.is_among(digests)]

    def apart_from(self, digests: np.ndarray) -> Self:
        """`without` those, and without the boxes of any that is a scene."""
        return self[~np.isin(self.scene_digests, digests)].without(digests)

    def find(self, digests: np.ndarray) -> Self:
        """The first row with each of `digests`, which must all be there."""
        own, first = np.unique(self.digests, return_index=True)
        return self[first[np.searchsorted(own, digests)]]

    # Reading

    def with_scale(self, scale: InputScale) -> Self:
        """Digests are of the values as read, so a new scale discards them."""
        if scale == self.scale:
            return self
        return replace(self, scale=scale, digests=np.zeros_like(self.digests), shapes=np.zeros_like(self.shapes))

    def picture(self, position: int, frame: Frame | None = None) -> Image.Image:
        """At its own shape, and large enough for `frame`."""
        source, index = self.sources[position], self.indices[position]
        return decode_row(source, index, self.scale, frame, self.remark_on(position)).picture

    def pictures(self) -> Iterator[Image.Image]:
        return map(self.picture, range(len(self)))

    def read(self, frame: Frame | None) -> np.ndarray:
        """As `Batch.values`. The first image that cannot be read raises an error that names it."""
        return self.read_what_can_be(frame).whole()

    def read_what_can_be(self, frame: Frame | None) -> Batch:
        blocks, errors = [], {}
        for rows in self.stretches():
            with suppress(PyrosetError):  # each row is then tried alone
                if _is_read_at_once(array := self.sources[rows.start], frame) and not is_16_bit(array.values):
                    blocks.append(array.read(self.indices[rows], self.scale, None))
                    continue
            for position in range(rows.start, rows.stop):
                try:
                    blocks.append(self._read_row(position, frame))
                except PyrosetError as error:
                    errors[position] = str(error)
        return Batch(self, _stacked(blocks, frame), errors)

    def stretches(self) -> list[slice]:
        """Of the rows that follow each other in one `Array`. Any other row is a stretch of its own."""
        starts = np.flatnonzero(np.diff(np.fromiter(map(id, self.sources), np.int64), prepend=0)).tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(self)])]

    def _read_row(self, position: int, frame: Frame | None) -> np.ndarray:
        if _is_read_at_once(source := self.sources[position], frame):
            return source.read(self.indices[[position]], self.scale, self.remark_on(position))
        if frame is None:
            raise PyrosetError("with encoder 'none' the input must be an array of features [N, D], not images")
        return frame.fit(self.picture(position, frame))[None]

    def read_ahead(self, frame: Frame | None, batch_size: int, title: str) -> Iterable[Batch]:
        """Threads decode the next batches while the caller works on this one. `title` names that work's progress."""
        batches = (x._replace(start=n * batch_size) for n, x in enumerate(self._read_ahead(frame, batch_size)))
        return progress(batches, title, ceil(len(self) / batch_size))

    def _read_ahead(self, frame: Frame | None, batch_size: int) -> Iterator[Batch]:
        if len(self) < 2 or all(_is_read_at_once(self.sources[rows.start], frame) for rows in self.stretches()):
            yield from (batch.read_what_can_be(frame) for batch in self.batches(batch_size))
            return
        size = ceil(min(batch_size, len(self)) / n_threads())
        tasks = (batch[rows] for batch in self.batches(batch_size) for rows in batch._tasks(size))  # noqa: SLF001
        with closing(map_in_threads(partial(Samples.read_what_can_be, frame=frame), tasks)) as done:
            for batch in self.batches(batch_size):
                parts = {rows.start: next(done) for rows in batch._tasks(size)}  # noqa: SLF001
                errors = {start + at: cause for start, part in parts.items() for at, cause in part.errors.items()}
                yield Batch(batch, _stacked([x.values for x in parts.values() if len(x.values)], frame), errors)

    def _tasks(self, size: int) -> list[slice]:
        """For a thread each. None has two scenes, or one thread would let go of what another has yet to read."""
        starts = np.flatnonzero(np.diff(self.scene_numbers.clip(min=0), prepend=-1)).tolist()
        return [
            slice(x, min(x + size, end))
            for start, end in pairwise([*starts, len(self)])
            for x in range(start, end, size)
        ]

    def identified(self, *, will_read: bool = True, checked: bool = True) -> Self:
        """Decode each image for its digest and shape. Unreadable files are named and left out. A scene is a group.

        If the caller `will_read` the images, what is decoded is kept for that. Unless `checked`, an image is taken
        whatever the scale makes of it, as when a run's own are found again.
        """
        sources, digests, shapes, errors = (
            self.sources.copy(),
            self.digests.copy(),
            self.shapes.copy(),
            dict[int, str](),
        )

        def identify(positions: np.ndarray) -> None:
            for at in positions.tolist():
                row = sources[at], self.indices[at], self.scale, self.remark_on(at) if checked else None
                try:
                    sources[at], digests[at], shapes[at] = identify_row(*row, will_read=will_read)
                except PyrosetError as error:
                    if isinstance(sources[at], Array):  # one bad image means that the whole array was prepared wrongly
                        raise PyrosetError(f"{name_of(*row[:2])}: {error}") from None
                    errors[at] = str(error)

        new = np.flatnonzero(~shapes.any(1))
        new = new[self[new].scene_numbers.clip(min=0).argsort(kind="stable")]
        tasks = [new[rows] for rows in self[new]._tasks(min(_IDENTIFIED_PER_TASK, 1 + len(new) // n_threads()))]  # noqa: SLF001
        are_arrays = all(isinstance(source, Array) for source in sources[new])  # which threads would only slow down
        for _ in progress((map if are_arrays else map_in_threads)(identify, tasks), "reading", len(tasks)):
            pass
        if empty := [sources[at].name for at, cause in sorted(errors.items()) if cause == Crop.EMPTY]:
            tell_of_empty_boxes(empty)
        errors = {at: cause for at, cause in errors.items() if cause != Crop.EMPTY}
        for number, (at, cause) in enumerate(sorted(errors.items())):
            skip([name := name_of(sources[at], self.indices[at])], cause)
            if number < _NAMED_IN_WARNINGS:
                warn(f"skipped {name}: {cause}")
        if len(errors) > _NAMED_IN_WARNINGS:
            warn(f"skipped {len(errors) - _NAMED_IN_WARNINGS:,} more unreadable images")
        groups = np.where(self.groups == 0, self.scene_digests, self.groups)
        return replace(self, sources=sources, digests=digests, shapes=shapes, groups=groups)[shapes[:, 0] > 0]

    def remark_on(self, position: int) -> Remark | None:
        """Warns of the first few images only. An image that is identified has been checked already."""

        def remark(text: str) -> None:
            name = name_of(self.sources[position], self.indices[position])
            if name not in self.remarked_on and len(self.remarked_on) < _NAMED_IN_REMARKS:
                self.remarked_on.add(name)
                is_last = len(self.remarked_on) == _NAMED_IN_REMARKS
                warn(f"{name} {text}{' (any further such images go unnamed)' * is_last}")

        return None if self.shapes[position, 0] else remark


def tell_of_empty_boxes(names: list[str]) -> None:
    skip(names, Crop.EMPTY)
    warn(f"left out {counted(len(names), 'empty box', 'empty boxes')}, such as {names[0]}")


def one_label_each(labels: np.ndarray, count: int, name: str = "images") -> np.ndarray:
    """`labels`, if they are as many as the images, which the error calls `name`."""
    if len(labels) != count:
        raise PyrosetError(f"there are {count:,} {name} but {len(labels):,} labels")
    return labels


def _is_read_at_once(source: Source, frame: Frame | None) -> bool:
    return isinstance(source, Array) and source.is_read_at_once(frame)


def _stacked(blocks: list[np.ndarray], frame: Frame | None) -> np.ndarray:
    if not blocks:
        return np.zeros((0, *frame.shape), np.uint8) if frame else np.zeros((0, 0), np.float32)
    if len({block.shape[1:] for block in blocks}) > 1:
        raise PyrosetError("the arrays of features differ in width")
    return blocks[0] if len(blocks) == 1 and blocks[0].flags.writeable else np.concatenate(blocks)


NO_SAMPLES = Samples.of([])
