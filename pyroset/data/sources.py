"""What a path on the command line holds: a folder, an archive, a file of arrays, a CSV, an image or a glob."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.archives import is_archive
from pyroset.data.arrays import NotImagesError, is_array_file, load_arrays
from pyroset.data.boxes.formats import read_box_table
from pyroset.data.boxes.sets import boxes_in, names_annotations, read_named_set, read_set_in
from pyroset.data.exports import read_export
from pyroset.data.folder_names import UNUSED, role, splits_of, words
from pyroset.data.globs import expand, place_matches
from pyroset.data.image_table import files_of_table, open_image_table, read_image_tables
from pyroset.data.layout import Place, place_folders
from pyroset.data.listing import (
    File,
    Listing,
    is_clutter,
    is_folder_or_archive,
    is_image_or_array,
    list_images,
    name_of_file,
    pass_over_clutter,
    warn_of_other_files,
    why_passed_over,
)
from pyroset.data.names import counted, listed
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.rows import Content, Source
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.skipped import skip
from pyroset.data.stacks import MANY, read_array_file, stem_of
from pyroset.data.tables import is_table

READERS: dict[Callable[[str], bool], Callable[[Path, Reading | None], Samples]] = {is_array_file: read_array_file}
"""Of files that hold many images, each under a test of the file's name. Without a `Reading`, no labels are wanted."""
_NO_CLASS = ("nolabel", "unlabeled", "unlabelled")  # where CVAT and Roboflow put what nobody has labelled


class _Part(NamedTuple):
    rows: Samples
    file: str = ""
    """The one that holds them all, if one does."""


def read_labelled(source: str, reading: Reading) -> Samples:
    """The images of `source` with their splits and labels. An image of no class has the label "", and so for splits."""
    data = _as_table(_labelled_rows(source, reading), reading)
    if reading.split_by == NO_SPLITS:
        data = data.in_split("")
    elif len(unused := data[data.is_in(UNUSED)]):
        skip(unused.names(), "in none of the splits")
        warn(f"left out {counted(len(unused), 'image')} in none of the splits, such as {unused[:1].names()[0]}")
        data = data[~data.is_in(UNUSED)]
    labels = set(data.labels.tolist()) - {reading.missing}
    no_class = [reading.missing or "", *([] if reading.missing == "" else _names_of_no_class(labels))]
    return data.labelled(np.where(np.isin(data.labels, no_class), "", data.labels))


def _labelled_rows(source: str, reading: Reading) -> Iterable[tuple[Place, Source]]:
    is_glob = not os.path.lexists(source)
    if is_folder_or_archive(source):
        return _place_listing(list_images(source), reading)
    if is_table(source):
        paths = _matches(source) if is_glob else [source]
        return read_image_tables([open_image_table(path, reading) for path in paths], reading)
    if (names_annotations(source) or source.lower().endswith(".txt")) and not _reader_of(source):
        return read_named_set(source, reading)
    if source.lower().endswith(".jsonl") and not _reader_of(source):
        raise PyrosetError(f"{source} is in a format that is not read; export the labels as CSV, or as class folders")
    if not is_glob:
        return [(Place(), source)]
    matches = [Path(match) for match in expand(source)] if "**" not in source else []
    if len({match.parent for match in matches}) == 1 and any(match.is_dir() for match in matches):  # as `train/n0*`
        return _place_listing(list_images(str(matches[0].parent), [match.name for match in matches]), reading)
    files = _files_in(source, reading)
    return zip(place_matches(source, list(map(name_of_file, files)), reading), files, strict=True)


def _place_listing(listing: Listing, reading: Reading) -> Sequence[tuple[Place, Source]]:
    if (objects := read_set_in(listing, reading)) is not None:
        return objects
    rows = read_export(listing, reading)
    listing.report_other_files()
    if rows is None:
        places = place_folders(listing.root, reading, is_archive=not os.path.isdir(listing.root.path))
        skip(
            (name_of_file(file) for folder, file in listing.files if folder not in places), "outside the class folders"
        )
        rows = [(places[folder], file) for folder, file in listing.files if folder in places]
        _refuse_masks([name_of_file(file) for _, file in rows])
    return rows


def _names_of_no_class(labels: set[str]) -> list[str]:
    """Beside `torn_label`, `no_label` could be a flaw of bottles."""
    names = sorted(label for label in labels if "".join(words(label)) in _NO_CLASS)
    if names and (others := sorted(x for x in labels - set(names) if "label" in x.casefold())):
        raise PyrosetError(
            f"beside {others[0]!r}, {names[0]!r} could be a class or hold images with no label; give --missing "
            f"{names[0]!r} to leave them out, or --missing '' to make it a class"
        )
    return names


def read_unknowns(source: str, *, boxes: bool = False) -> Samples:
    """Images to train or test on as unknown, whatever their layout."""
    images = read_inputs([source], boxes=boxes)
    if os.path.isdir(source) or is_archive(source):
        _refuse_masks(images.names())
    return images


def _refuse_masks(names: list[str]) -> None:
    """Some data sets keep each photo's mask beside it. A few namesakes in a folder are chance."""
    files = [(stem, suffix.lower()) for stem, suffix in map(os.path.splitext, names)]
    photos = {stem for stem, suffix in files if suffix in (".jpg", ".jpeg")}
    n_photos = Counter(map(os.path.dirname, photos))
    n_twins = Counter(os.path.dirname(stem) for stem, suffix in files if suffix == ".png" and stem in photos)
    for folder, count in n_twins.items():
        if count > max(1, n_photos[folder] / 2):
            raise PyrosetError(
                f"{count:,} PNG files in {folder} have the name of a JPEG beside them, so they could be masks; give a "
                "quoted glob of unpacked files: 'FOLDER/**/*.jpg' for the JPEGs alone, or 'FOLDER/**/*.*' for both"
            )


def read_inputs(sources: Iterable[str], path_column: str | None = None, *, boxes: bool = False) -> Samples:
    """Every image in `sources`, in order, whatever their layout. A file named outright is there even if it is none.

    For a model of `boxes`, a detection set gives its objects.
    """
    sources, parts, reading = list(sources), list[Samples](), Reading(path_column=path_column)
    if boxes:
        each = ((source, _objects_in(source)) for source in sources)
        for are_whole, alike in groupby(each, lambda pair: pair[1] is None):
            own, objects = zip(*alike, strict=True)
            parts += [warn_if_whole(read_inputs(own, path_column))] if are_whole else objects
        return Samples.join(parts)
    for is_single, group in groupby(sources, _is_single_image):
        if is_single:
            parts.append(Samples.of(list(group)))
        else:
            parts += [_read_input(source, reading, is_alone=len(sources) == 1) for source in group]
    return Samples.join(parts)


def _objects_in(source: str) -> Samples | None:
    rows, reading = None, Reading(split_by=NO_SPLITS)
    if names_annotations(source):
        rows = read_named_set(source, reading)
    elif is_folder_or_archive(source):
        rows = read_set_in(list_images(source), reading, needs_labels=False)
    elif is_table(source) and os.path.isfile(source) and read_box_table(source):
        return boxes_in(source, Samples.of(list(dict.fromkeys(files_of_table(source, reading)))))
    return None if rows is None else Samples.of([row for _, row in rows])


def warn_if_whole(images: Samples) -> Samples:
    """For a model of boxes."""
    if len(images) and not images.has_boxes:
        warn("the model is of boxes, so each image is taken as one object; scenes need their boxes, or a detector")
    return images


def _is_single_image(source: str) -> bool:
    """A broken link counts, so that it is reported like any other unreadable file."""
    holds_many = os.path.isdir(source) or is_archive(source) or is_table(source) or _reader_of(source)
    return os.path.lexists(source) and not holds_many


def _read_input(source: str, reading: Reading, *, is_alone: bool) -> Samples:
    """Among several, as a shell's `*` gives them, one that holds no images must not stop the others."""
    try:
        found = _as_table(((Place(), file) for file in _files_in(source, reading)), None)
        if not len(found) and not _is_empty_batch(source):
            raise PyrosetError(f"{source} holds no images")
    except PyrosetError as error:
        if is_alone or not os.path.lexists(source):
            raise
        if not os.path.isdir(source):
            return Samples.of([Content.unreadable(source, str(error))])
        warn(str(error))
        return NO_SAMPLES
    return found


def _is_empty_batch(source: str) -> bool:
    return (
        os.path.isfile(source) and is_array_file(source) and not all(map(np.size, load_arrays(Path(source)).values()))
    )


def _files_in(source: str, reading: Reading) -> list[File]:
    if not os.path.lexists(source):
        return [file for match in _matches(source) for file in _files_in(match, reading)]
    if os.path.isdir(source) or is_archive(source):
        (listing := list_images(source)).report_other_files()
        return [file for _, file in listing.files]
    return [*files_of_table(source, reading)] if is_table(source) else [source]


def _matches(pattern: str) -> list[str]:
    """The folders and files that a glob gives. Tables and archives count only if the pattern asks for them."""
    if not (matches := expand(pattern)):
        is_packed = any(is_archive(x.name) and x.is_file() for x in Path(pattern).parents)
        raise PyrosetError(f"{pattern}: {'unpack the archive first' if is_packed else 'no such file or folder'}")
    wanted, others, clutter, named = [], [], [], set(Path(pattern).parts)
    for match in matches:
        if any(is_clutter(part) and part not in named for part in Path(match).parts):
            clutter.append(match)
        elif os.path.isdir(match):
            wanted += [] if "**" in pattern else [match]  # "**" lists a folder's files itself
        elif is_table(pattern) or is_archive(pattern) or _reader_of(match) or is_image_or_array(match):
            wanted.append(match)
        else:
            skip([match], why_passed_over(match))
            others.append(match)
    pass_over_clutter(clutter)
    warn_of_other_files(others)
    return wanted


def _reader_of(file: Source) -> Callable[[Path, Reading | None], Samples] | None:
    return next((read for is_its, read in READERS.items() if isinstance(file, str) and is_its(file)), None)


def _as_table(rows: Iterable[tuple[Place, Source]], reading: Reading | None) -> Samples:
    """A file of many images may bring labels, splits and groups of its own. A few that hold none are left out."""
    parts, strays, place_of = list[_Part](), dict[str, str](), dict[str, Place]()
    for read, group in groupby(rows, lambda row: _reader_of(row[1])):
        places, files = zip(*group, strict=True)
        if read is None:
            splits, labels, groups = zip(*places, strict=True)
            parts.append(_Part(Samples.of(files, np.array(labels)).in_split(np.array(splits)).in_groups(groups)))
            continue
        for place, file in zip(places, files, strict=True):
            place_of[file] = place
            try:
                own = read(Path(file), reading)
            except NotImagesError as error:
                strays[file] = str(error)
                if len(strays) == MANY:
                    raise
            else:
                parts += [_Part(_placed(own, place, file), file)] if len(own) else []
    parts = _without_strays(parts, strays, place_of)
    return Samples.join(_split_by_names(parts, reading) if reading else [x.rows for x in parts])


def _placed(own: Samples, place: Place, file: str) -> Samples:
    if others := set(own.splits.tolist()) - {"train", "val", "test", UNUSED, ""}:
        raise PyrosetError(f"{file}: a split must be train, val or test; got {min(others)!r}")
    own = own.labelled(np.where(own.labels == "", place.label, own.labels))
    own = own.in_groups([place.group] * len(own)) if place.group else own
    return own.in_split(place.split or own.splits)


def _without_strays(parts: list[_Part], strays: dict[str, str], place_of: dict[str, Place]) -> list[_Part]:
    """`strays` has each file's cause. A few files of features among images are strays too."""
    features = [x.file for x in parts if x.rows.holds_features]
    if len(features) < MANY <= sum(len(x.rows) for x in parts if not x.rows.holds_features):
        strays = strays | {file: f"{file} holds features [N, D], among images" for file in features}
    parts = [x for x in parts if x.file not in strays]
    for file, cause in strays.items():
        if sum(len(x.rows) for x in parts) <= len(strays) or _is_needed(file, place_of[file], parts):
            raise PyrosetError(cause)
        skip([file], "an array that is not a stack of images")
        warn(f"left out a file: {cause}")
    return parts


def _is_needed(file: str, place: Place, parts: list[_Part]) -> bool:
    """Whether it is all that its class or split has, or is named as the data is: train.npz beside test.npz."""
    return (
        (bool(place.label) and not any(place.label in x.rows.labels for x in parts))
        or (bool(place.split) and not any(place.split in x.rows.splits for x in parts))
        or any(role(stem_of(file)).other_words == role(stem_of(x.file)).other_words for x in parts if x.file)
    )


def _split_by_names(parts: list[_Part], reading: Reading) -> list[Samples]:
    """Rows with no split take that of their file's name, as x_test.npy beside x_train.npy."""
    files = [x.file for x in parts if x.file]
    named = splits_of(map(stem_of, files))
    if len(files) < 2 or not set(named.values()) - {"train"}:
        return [x.rows for x in parts]
    reading.note_splits(f"the names of {listed(files)}")
    return [x.in_split(np.where(x.splits == "", named.get(stem_of(file), ""), x.splits)) for x, file in parts]
