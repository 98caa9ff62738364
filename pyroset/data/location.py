"""The DATA argument: where a data set lies, and how to read it."""

import glob
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pyroset.base.errors import PyrosetError
from pyroset.base.files import cache_folder
from pyroset.base.messages import warn
from pyroset.data.dataset import MIN_PER_CLASS, Dataset
from pyroset.data.demo import load_demo
from pyroset.data.mnist import load_mnist
from pyroset.data.names import class_name, counted
from pyroset.data.samples import Samples
from pyroset.data.skipped import skip
from pyroset.data.sources import read_inputs, read_labelled, read_unknowns
from pyroset.data.stores import Array

BUILT_IN = ("demo", "mnist")
_MIN_IMAGE_SIDE = 8


@dataclass(frozen=True)
class Location:
    """Where a data set lies and how to read it, in a form that another process, in another folder, can open."""

    data: str
    """An absolute path, or the name of a built-in data set."""
    unknown: str | None = None
    unlabeled: str | None = None
    data_dir: str | None = None
    class_depth: int | None = None
    """None is 1, but leaves it open whether a folder with a doubtful name is a class."""
    label_column: str | None = None

    @classmethod
    def of(
        cls,
        data: str,
        unknown: str | None = None,
        unlabeled: str | None = None,
        data_dir: str | None = None,
        class_depth: int | None = None,
        label_column: str | None = None,
    ) -> Self:
        """From what was typed."""
        if data not in BUILT_IN or os.path.exists(data):
            data = os.path.abspath(data)
        unknown, unlabeled, data_dir = (path and os.path.abspath(path) for path in (unknown, unlabeled, data_dir))
        return cls(data, unknown, unlabeled, data_dir, class_depth, label_column)

    def moved_to(self, data: str, **changes: Any) -> Self:
        """Read as this one was, but for `changes`. Negatives that are gone must be named again."""
        kept = {name: getattr(self, name) for name in ("unknown", "data_dir", "class_depth", "label_column")}
        if (
            not changes.get("unknown")
            and self.unknown
            and not (os.path.lexists(self.unknown) or glob.glob(self.unknown))
        ):
            raise PyrosetError(f"the run's negatives are no longer at {self.unknown}; name them again with --unknown")
        return self.of(data, **kept | {name: value for name, value in changes.items() if value})

    def as_deep_as(self, classes: list[str]) -> Self:
        """Classes such as Birds/Robin come from folders two deep."""
        depth = max(1 + name.count("/") for name in classes)
        return replace(self, class_depth=depth) if depth > (self.class_depth or 1) else self

    def load(self) -> Dataset:
        data = self._load_built_in() if self.data in BUILT_IN else self._load_path()
        if self.unknown:
            data = replace(data, negatives=Samples.join([data.negatives, read_unknowns(self.unknown)]))
        if self.unlabeled:
            data = replace(data, unlabeled=Samples.join([data.unlabeled, read_inputs([self.unlabeled])]))
        return data

    def load_everything(self) -> Samples:
        """Every image, without the rules of layout and the refusals that a run's own release may have lacked."""
        main = self._load_built_in().everything() if self.data in BUILT_IN else read_inputs([self.data])
        images = Samples.join([main, *(read_inputs([path]) for path in (self.unknown, self.unlabeled) if path)])
        for store in images.stores:
            store.is_strict = False
        return images

    def _load_built_in(self) -> Dataset:
        if self.data == "demo":
            return load_demo()
        return load_mnist(Path(self.data_dir or os.environ.get("PYROSET_DATA") or cache_folder() / "data"))

    def _load_path(self) -> Dataset:
        found, name = read_labelled(self.data, self.class_depth, self.label_column), self._name()
        everything = Samples.join(images for _, images in found)
        if not len(everything):
            raise PyrosetError(f"{self.data} holds no images")
        _require_one_kind(everything)
        if (everything.labels == "").all():
            warn(f"{self.data} has no class folders or labels, so its images are taken as one class, {name!r}")
            found = [(split, images.labelled(class_name(name))) for split, images in found]
        elif len(loose := everything[everything.labels == ""]):
            skip(loose.names(), "has no class")
            warn(f"left out {counted(len(loose), 'image')} with no class, such as {loose[:1].names()[0]}")
        train, val, test = (
            Samples.join(images[images.labels != ""] for split, images in found if (split or "train") == wanted)
            for wanted in ("train", "val", "test")
        )
        if not len(train):  # only a test file, say: its name is then no reason to hold it back
            return Dataset(name, Samples.join([val, test]))
        return Dataset(name, train, val, test)

    def _name(self) -> str:
        if not os.path.lexists(self.data):  # a glob
            return "images"
        return Path(self.data).name if os.path.isdir(self.data) else Path(self.data).stem.removesuffix(".tar")


def _require_one_kind(images: Samples) -> None:
    """All pictures, or all features. Many arrays [H, W] of one shape are more likely an image each."""
    features = [store for store in images.stores if isinstance(store, Array) and store.holds_features]
    if features and not all(store.holds_features for store, _ in images.stretches()):
        raise PyrosetError(f"{features[0].origin} holds features [N, D], and other files hold images; keep one kind")
    alike = Counter((os.path.dirname(store.origin), store.array.shape) for store in features if not store.key)
    for (folder, shape), count in alike.items():
        if count >= MIN_PER_CLASS and min(shape) >= _MIN_IMAGE_SIDE:
            raise PyrosetError(
                f"each of the {count:,} arrays {list(shape)} in {folder} could be one image or rows of features; "
                "join them in one file, as images [N, H, W] or features [N, D]"
            )
