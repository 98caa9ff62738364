"""The table of labels: `suggest`, `audit` and `review` write it, and `fit --from` reads it once it is filled in."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.data.archives import is_archive
from pyroset.data.arrays import is_array_file
from pyroset.data.boxes.crops import cut
from pyroset.data.names import class_name
from pyroset.data.rows import Scene
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.scale import InputScale
from pyroset.data.sources import read_inputs
from pyroset.data.table_paths import plain_path, spellings
from pyroset.data.tables import MISSING, Table, read_table, write_table
from pyroset.labelling.audit import Audit
from pyroset.labelling.spreadsheets import as_meant
from pyroset.predictive.prediction import Prediction

SOURCE_KEYS = ("source", "path")
_IMAGE_OF_ARRAY = re.compile(r"(.+?)(?::[^:/\\]+)?\[\d+\]")
_BOX_OF_IMAGE = re.compile(r"(.+)#xywh=(\d+),(\d+),(\d+),(\d+)")


def fingerprint(digest: int) -> str:
    return f"x{int(digest) % 2**64:016x}"  # the letter keeps a spreadsheet from reading it as a number


def write_suggestions(path: Path, images: Samples, prediction: Prediction) -> None:
    _write_to_label(
        path, images, {"guess": prediction.label, "confidence": [f"{x:.2f}" for x in prediction.confidence]}
    )


def write_groups(path: Path, groups: list[Samples]) -> None:
    numbers = np.repeat(np.arange(len(groups)) + 1, list(map(len, groups)))
    _write_to_label(path, Samples.join(groups), {"group": numbers, "group_label": [""] * len(numbers)})


def _write_to_label(path: Path, images: Samples, columns: Mapping[str, Sequence[object] | np.ndarray]) -> None:
    sources, fingerprints = map(os.path.abspath, images.names()), map(fingerprint, images.digests)
    first = {"number": range(1, len(images) + 1), "source": sources, "fingerprint": fingerprints}
    write_table(path, {**first, **columns, "label": [""] * len(images)})


def write_audit(path: Path, audit: Audit) -> None:
    scores, fingerprints = (f"{x:.4f}" for x in audit.scores), map(fingerprint, audit.digests)
    write_table(path, {**audit.columns(), "score": scores, "fingerprint": fingerprints, "audited_as": audit.labels})


def read_label_table(path: Path) -> Table:
    table = read_table(path, SOURCE_KEYS, ["label"])
    if not table.find(SOURCE_KEYS) or not table.find(["label"]):
        raise PyrosetError(f"{path} has no {'label' if table.find(SOURCE_KEYS) else 'source'} column")
    return table


def read_labels(path: Path, classes: list[str], scale: InputScale, own: Samples = NO_SAMPLES) -> Samples:
    """The images of the rows that have a label. Those among a run's `own` are found by their fingerprint alone."""
    table, parts, names = read_label_table(path), [], set(classes)
    finder, labels = ImageFinder(path.parent, scale, own), _labels_with_groups(table, names)
    rows = zip(table.lines, table.find(SOURCE_KEYS)[0].cells, table.cells("fingerprint"), labels, strict=True)
    for (line, source, mark, label), audited_as in zip(rows, table.cells("auditedas"), strict=True):
        if not class_name(label):
            continue
        is_untouched = label == audited_as and finder.is_own(mark.lower())  # so an old audit undoes no later correction
        try:
            image = finder.find(source, mark.lower())
            names.add(label := str(image.labels[0]) if is_untouched else as_meant(label, names))
        except PyrosetError as error:
            raise PyrosetError(f"{path}, line {line}: {error}") from None
        parts.append(image.labelled(label))
    if not len(labelled := Samples.join(parts)):
        raise PyrosetError(f"{path} has no labelled image; fill in its label column")
    return labelled


def _labels_with_groups(table: Table, classes: set[str]) -> list[str]:
    """A row with no label of its own takes the `group_label` of any row in its group."""
    labels, group_labels = (
        ["" if x in MISSING and x not in classes else x for x in table.cells(key)] for key in ("label", "grouplabel")
    )
    groups, of_group = table.cells("group"), dict[str, str]()
    for line, group, label in zip(table.lines, groups, group_labels, strict=True):
        if label and not group:
            raise PyrosetError(f"{table.path}, line {line}: there is a group_label, but no group")
        if label and of_group.setdefault(group, label).casefold() != label.casefold():
            raise PyrosetError(f"{table.path}, line {line}: group {group} is both {of_group[group]!r} and {label!r}")
    return [label or of_group.get(group, "") for label, group in zip(labels, groups, strict=True)]


class ImageFinder:
    """From the name that `predict` or `suggest` gave an image. Each archive or file of arrays is read once."""

    def __init__(self, folder: Path, scale: InputScale, own: Samples) -> None:
        self._folder, self._scale, self._own = folder, scale, own
        self._own_positions = {fingerprint(digest): position for position, digest in enumerate(own.digests.tolist())}
        self._containers: dict[str, tuple[Samples, dict[str, int]]] = {}
        self._scenes: dict[str, Scene] = {}

    def is_own(self, mark: str) -> bool:
        return mark in self._own_positions

    def find(self, source: str, mark: str) -> Samples:
        """`mark` is its fingerprint, or empty. Release 0.1 wrote only a fingerprint's last eight digits."""
        if (position := self._own_positions.get(mark)) is not None:
            return self._own[position : position + 1]
        image = self._by_name(source).with_scale(self._scale).identified()
        if not all(fingerprint(digest).endswith(mark.removeprefix("x")) for digest in image.digests):
            raise PyrosetError(
                f"{source} is not the image that was suggested; "
                "put the pool back as it was, or clear that row's fingerprint"
            )
        return image

    def _by_name(self, source: str) -> Samples:
        if match := _BOX_OF_IMAGE.fullmatch(source):
            if (name := match[1]) not in self._scenes:
                self._scenes[name] = Scene((image := self._by_name(name)).sources[0], int(image.indices[0]))
            left, top, width, height = map(float, match.groups()[1:])
            return Samples.of(cut(self._scenes[name], np.array([[left, top, left + width, top + height]])))
        paths = [*spellings(source, self._folder), *spellings(source, Path())]
        if file := next(filter(os.path.isfile, paths), None):
            return Samples.of([file])
        for path in paths:
            if container := next(filter(os.path.isfile, _containers_of(path)), None):
                if container not in self._containers:
                    images = read_inputs([container])
                    self._containers[container] = images, {plain_path(x): i for i, x in enumerate(images.names())}
                images, positions = self._containers[container]
                if (position := positions.get(plain_path(path))) is None:
                    raise PyrosetError(f"there is no image {source}")
                return images[position : position + 1]
        raise PyrosetError(f"there is no file {source!r}; put it back, or correct its source")


def _containers_of(name: str) -> list[str]:
    """The file that would hold an image named FILE[INDEX], FILE:KEY[INDEX] or ARCHIVE/MEMBER."""
    if (match := _IMAGE_OF_ARRAY.fullmatch(name)) and is_array_file(match[1]):
        return [match[1]]
    return [str(parent) for parent in Path(name).parents if is_archive(parent.name)]
