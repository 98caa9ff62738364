"""The table of labels: `suggest` writes it, and `fit --from` reads it once it is filled in."""

import csv
import os
import re
from pathlib import Path
from typing import cast

from pyroset.base.errors import PyrosetError
from pyroset.base.files import atomic_file
from pyroset.data.arrays import is_array_file, read_array_file
from pyroset.data.images import Images, class_name
from pyroset.data.sources import locate
from pyroset.data.stores import Array, Files
from pyroset.data.tables import as_text, read_table
from pyroset.predictive.prediction import Prediction

_IMAGE_OF_ARRAY = re.compile(r"(.+?)(?::([^:/\\]+))?\[(\d+)\]")


def write_suggestions(path: Path, images: Images, prediction: Prediction) -> None:
    with (
        atomic_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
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


def read_labels(path: Path, classes: list[str]) -> Images:
    """The images of the rows that have a label."""
    rows = read_table(path, ("source", "path"))
    if rows and "label" not in rows[0][1]:
        raise PyrosetError(f"{path} has no label column")
    parts, names, arrays = [], set(classes), dict[str, dict[str, Images]]()
    for line, row in rows:
        if not row["label"]:
            continue
        try:
            image = _find_image(row["source"], path.parent, arrays)
            image = _checked(image, row["source"], row.get("fingerprint", "").lower())
        except PyrosetError as error:
            raise PyrosetError(f"{path}, line {line}: {error}") from None
        names.add(label := _as_meant(class_name(row["label"]), names))
        parts.append(image.labelled(label))
    if not len(labelled := Images.join(parts).identified()):
        raise PyrosetError(f"{path} has no labelled image; fill in its label column")
    return labelled


def _find_image(source: str, folder: Path, arrays: dict[str, dict[str, Images]]) -> Images:
    """`source` is a file, or FILE[INDEX] or FILE:KEY[INDEX]. `arrays` keeps the array files read so far."""
    match = _IMAGE_OF_ARRAY.fullmatch(source)
    if not match or not is_array_file(match[1]):
        if not os.path.isfile(file := locate(source, folder)):
            raise PyrosetError(f"there is no file {source!r}; put it back, or correct its source")
        return Images.of(Files([file]))
    file, key, index = match[1], match[2] or "", int(match[3])
    if file not in arrays:
        stacks = (images for _, images in read_array_file(Path(locate(file, folder))))
        arrays[file] = {cast(Array, images.stores[0]).key: images for images in stacks}
    if index >= len(arrays[file].get(key, ())):
        raise PyrosetError(f"there is no image {source}")
    return arrays[file][key][index : index + 1]


def _checked(image: Images, source: str, fingerprint: str) -> Images:
    if fingerprint:
        image = image.identified()
        if any(_fingerprint(digest) != fingerprint for digest in image.digests.tolist()):
            raise PyrosetError(
                f"{source} is not the image that was suggested; "
                "put the pool back as it was, or clear that row's fingerprint"
            )
    return image


def _as_meant(label: str, classes: set[str]) -> str:
    """Spreadsheets capitalise words, and turn 07 into 7 or 7.0. That must not found a new class."""

    def plain(name: str) -> str:
        number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", name)
        return number[1] if number else name.casefold()

    matches = sorted(name for name in classes if plain(name) == plain(label))
    if len(matches) > 1 and label not in matches:
        raise PyrosetError(f"the label {label!r} could be the class {matches[0]!r} or {matches[1]!r}")
    return matches[0] if len(matches) == 1 else label
