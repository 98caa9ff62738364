"""A round of labelling: the table that `suggest` writes, and the splits once it comes back filled in."""

import csv
import difflib
import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.files import atomic_file
from pyroset.base.messages import warn
from pyroset.data.arrays import is_array_file, read_array_file
from pyroset.data.images import NO_IMAGES, Images, class_name
from pyroset.data.sources import locate, natural_order
from pyroset.data.splits import Splits
from pyroset.data.stores import Files
from pyroset.data.tables import as_text, read_table
from pyroset.predictive.prediction import UNKNOWN, Prediction

_ROW_OF_ARRAY = re.compile(r"(.+?)(?::[^:/\\]+)?(\[\d+\])")


def fresh(pool: Images, used: np.ndarray) -> Images:
    """One copy of each readable image that is not among the digests `used`."""
    pool = pool.inspected()
    pool = pool[np.sort(np.unique(pool.digests, return_index=True)[1])]
    return pool[~np.isin(pool.digests, used)]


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
    """The rows that have a label."""
    rows = read_table(path, ("source", "path"))
    if rows and "label" not in rows[0][1]:
        raise PyrosetError(f"{path} has no label column")

    @cache
    def array_rows(file: str) -> tuple[Images, list[str]]:
        images = Images.join(images for _, images in read_array_file(Path(file)))
        return images, [name.removeprefix(str(Path(file))) for name in images.names()]

    parts, names = [], set(classes)
    for line, row in rows:
        if not row["label"]:
            continue
        match = _ROW_OF_ARRAY.fullmatch(row["source"])
        if match and is_array_file(match[1]):
            images, suffixes = array_rows(locate(match[1], path.parent))
            if (suffix := row["source"].removeprefix(match[1])) not in suffixes:
                raise PyrosetError(f"{path}, line {line}: there is no image {row['source']}")
            image = images[np.array([suffixes.index(suffix)])]
        elif os.path.isfile(file := locate(row["source"], path.parent)):
            image = Images.of(Files([file]))
        else:
            raise PyrosetError(
                f"{path}, line {line}: there is no file {row['source']!r}; put it back, or correct its source"
            )
        if expected := row.get("fingerprint", "").lower():
            image = image.inspected()
            if any(_fingerprint(digest) != expected for digest in image.digests.tolist()):
                raise PyrosetError(
                    f"{path}, line {line}: {row['source']} is not the image that was suggested; "
                    "put the pool back as it was, or clear that row's fingerprint"
                )
        names.add(label := _as_meant(class_name(row["label"]), names))
        parts.append(image.labelled(label))
    if not len(labelled := Images.join(parts).inspected()):
        raise PyrosetError(f"{path} has no labelled image; fill in its label column")
    return labelled


def _as_meant(label: str, classes: set[str]) -> str:
    """Spreadsheets capitalise words, and turn 07 into 7 or 7.0. That must not found a new class."""

    def plain(name: str) -> str:
        number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", name)
        return number[1] if number else name.casefold()

    matches = sorted(name for name in classes if plain(name) == plain(label))
    if len(matches) > 1 and label not in matches:
        raise PyrosetError(f"the label {label!r} could be the class {matches[0]!r} or {matches[1]!r}")
    return matches[0] if len(matches) == 1 else label


def add_labels(splits: Splits, earlier: Images, new: Images) -> tuple[Splits, Images]:
    """The splits for a refit, and every image labelled so far. A later label replaces an earlier one.

    The labels are a biased sample, so they join the training images only.
    """
    held_out = Images.join([splits.tuning, splits.calibration])
    reserved = np.isin(new.digests, Images.join([held_out, splits.test, *splits.unknown_tests.values()]).digests)
    if reserved.all():
        raise PyrosetError("every labelled image is one that the run holds out or tests on; label others")
    if reserved.any():
        warn(f"left out {reserved.sum():,} labelled images that the run holds out or tests on")
    new = fresh(new[~reserved][::-1], np.zeros(0, np.int64))[::-1]
    earlier, train, negatives = (x[~np.isin(x.digests, new.digests)] for x in (earlier, splits.train, splits.negatives))
    train = Images.join([train, new[new.labels != UNKNOWN]])
    negatives = Images.join([negatives, new[new.labels == UNKNOWN]])
    labelled, classes = Images.join([earlier, new]), sorted(set(train.labels.tolist()), key=natural_order)
    if emptied := sorted(set(held_out.labels.tolist()) - set(classes)):
        raise PyrosetError(f"these labels leave the class {emptied[0]!r} with no training image")
    for name in (name for name in classes if name not in splits.classes):
        like = difflib.get_close_matches(name, [*splits.classes, UNKNOWN], 1, 0.8)
        hint = f"; did you mean {like[0]!r}?" if like else ""
        warn(f"{name!r} is a new class, from {(new.labels == name).sum():,} of the labels{hint}")
    if added := [name for name in classes if name in labelled.labels and name not in held_out.labels]:
        warn(f"the reject-rate guarantee does not cover a class added by labelling: {', '.join(added)}")

    # Test images of a class that has just become known are no longer unknowns.
    others = splits.unknown_tests.get("other classes", NO_IMAGES)
    test = Images.join([splits.test, others])
    unknown_tests = splits.unknown_tests | {"other classes": others[~np.isin(others.labels, classes)]}
    return replace(
        splits,
        classes=classes,
        train=train,
        negatives=negatives,
        test=test[np.isin(test.labels, classes)],
        unknown_tests={name: images for name, images in unknown_tests.items() if len(images)},
    ), labelled
