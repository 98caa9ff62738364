"""The DATA argument, with its --unknown and --unlabeled, as a data set."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.files import cache_folder
from pyroset.base.messages import warn
from pyroset.data.demo import load_demo
from pyroset.data.images import NO_IMAGES, Images, class_name
from pyroset.data.mnist import load_mnist
from pyroset.data.sources import by_split, check_class_folders, read_inputs, read_source
from pyroset.data.splits import Dataset


@dataclass(frozen=True)
class Location:
    """Where a data set lies, in a form that another process, in another folder, can open."""

    data: str
    """An absolute path, or the name of a built-in data set."""
    unknown: str | None = None
    unlabeled: str | None = None
    data_dir: str | None = None

    @classmethod
    def of(cls, data: str, unknown: str | None, unlabeled: str | None, data_dir: str | None) -> Self:
        built_in = data in ("demo", "mnist") and not os.path.exists(data)
        unknown, unlabeled, data_dir = (path and os.path.abspath(path) for path in (unknown, unlabeled, data_dir))
        return cls(data if built_in else os.path.abspath(data), unknown, unlabeled, data_dir)

    def load(self) -> Dataset:
        if self.data == "demo":
            data = load_demo()
        elif self.data == "mnist":
            data = load_mnist(Path(self.data_dir or os.environ.get("PYROSET_DATA") or cache_folder() / "data"))
        else:
            data = _from_path(self.data)
        if self.unknown:
            data = replace(data, negatives=Images.join([data.negatives, read_inputs([self.unknown])]))
        if self.unlabeled:
            data = replace(data, unlabeled=Images.join([data.unlabeled, read_inputs([self.unlabeled])]))
        return data


def _from_path(path: str) -> Dataset:
    found, name = read_source(path), Path(path).name if os.path.isdir(path) else Path(path).stem
    if os.path.isdir(path):
        check_class_folders(Path(path))
    elif not os.path.lexists(path):  # a glob: the parent names the class
        images, name = found[0][1], "images"
        if (images.labels == "").all():
            found = [(None, images.labelled(np.array([class_name(Path(x).parent.name) for x in images.names()])))]
    everything = Images.join(images for _, images in found)
    if not len(everything):
        raise PyrosetError(f"{path} holds no images")
    if (everything.labels == "").all():
        warn(f"{path} has no class folders or labels, so its images are taken as one class, {class_name(name)!r}")
        found = [(split, images.labelled(class_name(name))) for split, images in found]
    elif len(loose := everything[everything.labels == ""]):
        warn(f"left out {len(loose):,} images that have no class, such as {loose[:1].names()[0]}")
    parts = by_split([(split or "train", images[images.labels != ""]) for split, images in found])
    if "train" not in parts:  # only a test file, say: its name is then no reason to hold it back
        parts = {"train": Images.join(parts.values())}
    return Dataset(name, parts["train"], parts.get("val", NO_IMAGES), parts.get("test", NO_IMAGES))
