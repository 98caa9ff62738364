"""The DATA argument: where a data set lies, and how to read it."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.files import cache_folder
from pyroset.base.messages import warn
from pyroset.data import demo, mnist
from pyroset.data.dataset import SEEN_KIND
from pyroset.data.globs import exists
from pyroset.data.names import UNKNOWN, class_name, counted
from pyroset.data.reading import Reading
from pyroset.data.rows import holds_features
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.skipped import skip
from pyroset.data.sources import read_inputs, read_labelled, read_unknowns
from pyroset.data.stacks import MANY
from pyroset.data.tables import is_table

BUILT_IN = ("demo", "mnist")
_MIN_IMAGE_SIDE = 8


@dataclass(frozen=True)
class Location(Reading):
    """Where a data set lies and how to read it, in a form that another process, in another folder, can open."""

    data: str
    """An absolute path, or the name of a built-in data set."""
    unknown: str | None = None
    unlabeled: str | None = None
    data_dir: str | None = None

    @classmethod
    def of(
        cls,
        data: str,
        unknown: str | None = None,
        unlabeled: str | None = None,
        data_dir: str | None = None,
        **reading: Any,
    ) -> Self:
        """From what was typed."""
        if data not in BUILT_IN or os.path.exists(data):
            data = os.path.abspath(data)
        unknown, unlabeled, data_dir = (path and os.path.abspath(path) for path in (unknown, unlabeled, data_dir))
        return cls(data, unknown, unlabeled, data_dir, **reading)

    def moved_to(self, data: str, **changes: Any) -> Self:
        """Read as this one was, but for `changes`. Negatives that are gone must be named again."""
        if not changes.get("unknown") and self.unknown and not exists(self.unknown):
            raise PyrosetError(f"the run's negatives are no longer at {self.unknown}; name them again with --unknown")
        given = {name: value for name, value in changes.items() if value is not None}
        return self.of(**asdict(replace(self.with_pool(None), data=data)) | given)

    def with_pool(self, pool: str | None) -> Self:
        """With this unlabelled pool, or else with its own if that still holds images."""
        with suppress(PyrosetError):
            if not pool and self.unlabeled and len(read_inputs([self.unlabeled])):
                return self
        return replace(self, unlabeled=pool and os.path.abspath(pool))

    def as_deep_as(self, classes: list[str], *, has_boxes: bool) -> Self:
        """Classes such as Birds/Robin come from folders two deep, unless they are those of boxes."""
        depth = 1 if has_boxes else max(1 + name.count("/") for name in classes)
        return replace(self, class_depth=depth) if depth > (self.class_depth or 1) else self

    @property
    def name(self) -> str:
        if self.data in BUILT_IN or os.path.isdir(self.data):
            return Path(self.data).name
        return Path(self.data).stem.removesuffix(".tar") if os.path.lexists(self.data) else "images"  # else a glob

    @property
    def about(self) -> str:
        """What a built-in data set is, and whose."""
        return {"demo": demo.ABOUT, "mnist": mnist.about(self._built_in_folder)}.get(self.data, "")

    def seen_kinds(self, samples: Samples) -> list[str]:
        """The unknown test sets that are of the same kind as its negatives, for a model that has some."""
        own = {"demo": demo.LIKE_NEGATIVES, "mnist": mnist.LIKE_NEGATIVES}.get(self.data)
        return [x for x in samples.unknown_tests if x in (SEEN_KIND, UNKNOWN, own)]

    def load(self) -> Samples:
        data = self._load_built_in() if self.data in BUILT_IN else self._load_path()
        negatives = read_unknowns(self.unknown, boxes=data.has_boxes) if self.unknown else NO_SAMPLES
        unlabeled = read_inputs([self.unlabeled], boxes=data.has_boxes) if self.unlabeled else NO_SAMPLES
        return Samples.join([data, negatives.in_split("negatives"), unlabeled.in_split("unlabeled")])

    def load_everything(self, *, boxes: bool = False) -> Samples:
        """Every image, without the rules of layout, which may have changed since a run was fitted."""
        try:
            main = (
                self._load_built_in()
                if self.data in BUILT_IN
                else read_inputs([self.data], self.path_column, boxes=boxes)
            )
        except PyrosetError:
            if not is_table(self.data):
                raise
            main = read_inputs([os.path.dirname(self.data)])  # an earlier release guessed at which files it means
        return Samples.join(
            [main, *(read_inputs([path], boxes=boxes) for path in (self.unknown, self.unlabeled) if path)]
        )

    @property
    def _built_in_folder(self) -> Path:
        return Path(self.data_dir or os.environ.get("PYROSET_DATA") or cache_folder() / "data")

    def _load_built_in(self) -> Samples:
        return demo.load_demo() if self.data == "demo" else mnist.load_mnist(self._built_in_folder)

    def _load_path(self) -> Samples:
        if not len(data := read_labelled(self.data, self)):
            raise PyrosetError(f"{self.data} holds no images")
        _require_one_kind(data)
        if (data.labels == "").all():
            warn(f"{self.data} has no class folders or labels, so its images are taken as one class, {self.name!r}")
            data = data.labelled(class_name(self.name))
        elif len(loose := data[data.labels == ""]):
            skip(loose.names(), "has no class")
            warn(f"left out {counted(len(loose), 'image')} with no class, such as {loose[:1].names()[0]}")
        data = data.in_split(np.where(data.splits == "", "train", data.splits))[data.labels != ""]
        # Only a test file, say: its name is then no reason to hold it back.
        return data if len(data.train) else data.part("val", "test").in_split("train")


def _require_one_kind(images: Samples) -> None:
    """All pictures, or all features. Many arrays [H, W] of one shape are more likely an image each."""
    sources = [images.sources[rows.start] for rows in images.stretches()]
    if 0 < len(features := list(filter(holds_features, sources))) < len(sources):
        raise PyrosetError(f"{features[0].origin} holds features [N, D], and other files hold images; keep one kind")
    alike = Counter((os.path.dirname(array.origin), array.values.shape) for array in features if not array.key)
    for (folder, shape), count in alike.items():
        if count >= MANY and min(shape) >= _MIN_IMAGE_SIDE:
            raise PyrosetError(
                f"each of the {count:,} arrays {list(shape)} in {folder} could be one image or rows of features; "
                "join them in one file, as images [N, H, W] or features [N, D]"
            )
