"""The table of labels: `suggest` writes it, and `fit --from` reads it once it is filled in."""

import csv
import os
import re
import unicodedata
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.files import atomic_file
from pyroset.data.archives import is_archive
from pyroset.data.arrays import is_array_file
from pyroset.data.images import Images
from pyroset.data.names import class_name
from pyroset.data.scale import InputScale
from pyroset.data.sources import read_inputs
from pyroset.data.stores import Files
from pyroset.data.table_paths import spellings
from pyroset.data.tables import MISSING, as_text, read_table
from pyroset.predictive.prediction import Prediction

_SOURCE_KEYS = ("source", "path")
_IMAGE_OF_ARRAY = re.compile(r"(.+?)(?::[^:/\\]+)?\[\d+\]")


def write_suggestions(path: Path, images: Images, prediction: Prediction) -> None:
    with (
        atomic_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["number", "source", "fingerprint", "guess", "confidence", "label"])
        rows = zip(images.names(), images.digests.tolist(), prediction.label, prediction.confidence, strict=True)
        for number, (name, digest, guess, confidence) in enumerate(rows, 1):
            writer.writerow(
                [number, os.path.abspath(name), _fingerprint(digest), as_text(guess), f"{confidence:.2f}", ""]
            )


def _fingerprint(digest: int) -> str:
    return f"x{digest % 2**32:08x}"  # the letter keeps a spreadsheet from reading it as a number


def read_labels(path: Path, classes: list[str], scale: InputScale) -> Images:
    """The images of the rows that have a label."""
    table = read_table(path, _SOURCE_KEYS, ["label"])
    sources, labels, fingerprints = (table.find(keys) for keys in (_SOURCE_KEYS, ["label"], ["fingerprint"]))
    if not sources or not labels:
        raise PyrosetError(f"{path} has no {'label' if sources else 'source'} column")
    parts, names, finder = [], set(classes), _ImageFinder(path.parent)
    for row, label in enumerate(labels[0].cells):
        if label in MISSING and label not in names:
            continue
        try:
            image = finder.find(source := sources[0].cells[row]).with_scale(scale).identified()
            if fingerprints and any(
                fingerprints[0].cells[row].lower() not in ("", _fingerprint(x)) for x in image.digests.tolist()
            ):
                raise PyrosetError(
                    f"{source} is not the image that was suggested; "
                    "put the pool back as it was, or clear that row's fingerprint"
                )
        except PyrosetError as error:
            raise PyrosetError(f"{path}, line {table.lines[row]}: {error}") from None
        names.add(label := _as_meant(class_name(label), names))
        parts.append(image.labelled(label))
    if not len(labelled := Images.join(parts)):
        raise PyrosetError(f"{path} has no labelled image; fill in its label column")
    return labelled


class _ImageFinder:
    """From the name that `predict` or `suggest` gave an image. Each archive or file of arrays is read once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._containers: dict[str, tuple[Images, dict[str, int]]] = {}

    def find(self, source: str) -> Images:
        paths = [*spellings(source, self._folder), *spellings(source, Path())]
        if file := next(filter(os.path.isfile, paths), None):
            return Images.of(Files([file]))
        for path in paths:
            if container := next(filter(os.path.isfile, _containers_of(path)), None):
                if container not in self._containers:
                    images = read_inputs([container])
                    self._containers[container] = images, {_plain(x): i for i, x in enumerate(images.names())}
                images, positions = self._containers[container]
                if (position := positions.get(_plain(path))) is None:
                    raise PyrosetError(f"there is no image {source}")
                return images[position : position + 1]
        raise PyrosetError(f"there is no file {source!r}; put it back, or correct its source")


def _containers_of(name: str) -> list[str]:
    """The file that would hold an image named FILE[INDEX], FILE:KEY[INDEX] or ARCHIVE/MEMBER."""
    if (match := _IMAGE_OF_ARRAY.fullmatch(name)) and is_array_file(match[1]):
        return [match[1]]
    return [str(parent) for parent in Path(name).parents if is_archive(parent.name)]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.abspath(name))


def _as_meant(label: str, classes: set[str]) -> str:
    """Spreadsheets capitalise words, and turn 07 into 7 or 7.0. That must not found a new class."""

    def plain(name: str) -> str:
        number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", name)
        return number[1] if number else name.casefold()

    matches = sorted(name for name in classes if plain(name) == plain(label))
    if len(matches) > 1 and label not in matches:
        raise PyrosetError(f"the label {label!r} could be the class {matches[0]!r} or {matches[1]!r}")
    return matches[0] if len(matches) == 1 else label
