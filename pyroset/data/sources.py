"""What a path on the command line holds: a folder, an archive, a file of arrays, a CSV, an image or a glob."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.archives import is_archive
from pyroset.data.arrays import is_array_file, load_arrays, read_array_file
from pyroset.data.folder_names import is_container, splits_in_paths
from pyroset.data.image_table import read_image_table
from pyroset.data.layout import Place, place_folders
from pyroset.data.listing import (
    CLUTTER,
    Listing,
    is_clutter,
    is_image_or_array,
    list_images,
    warn_of_other_files,
    why_passed_over,
)
from pyroset.data.names import SPLIT_OF_WORD, class_name, natural_order
from pyroset.data.rows import Content
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.skipped import skip
from pyroset.data.tables import is_table

File = str | Content
READERS: dict[Callable[[str], bool], Callable[[Path], Samples]] = {is_array_file: read_array_file}
"""Of files that hold many images, each under a test of the file's name."""
_NOWHERE = Place(None, "")


def read_labelled(source: str, class_depth: int | None = None, label_column: str | None = None) -> Samples:
    """The images of `source` with their splits and labels. An image of no class has the label "", and so for splits."""
    if os.path.isdir(source) or (is_archive(source) and os.path.lexists(source)):
        return _read_listing(list_images(source), class_depth)
    if not os.path.lexists(source):
        if listing := _list_matching_folders(source):
            return _read_listing(listing, class_depth)
        return _as_table(_place_matches(source, class_depth or 1, label_column))
    return _as_table(read_image_table(Path(source), label_column) if is_table(source) else [(_NOWHERE, source)])


def _read_listing(listing: Listing, class_depth: int | None) -> Samples:
    places = place_folders(listing.root, class_depth, is_archive=not os.path.isdir(listing.root.path))
    skip((_name(file) for folder, file in listing.files if folder not in places), "outside the class folders")
    rows = [(places[folder], file) for folder, file in listing.files if folder in places]
    _refuse_masks([_name(file) for _, file in rows])
    return _as_table(rows)


def read_unknowns(source: str) -> Samples:
    """Images to train or test on as unknown, whatever their layout."""
    images = read_inputs([source])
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


def _list_matching_folders(pattern: str) -> Listing | None:
    """A glob such as `train/n0*` picks some subfolders of one folder, and the rules of layout apply to them."""
    matches = [Path(match) for match in glob.glob(pattern)] if "**" not in pattern else []
    if len({match.parent for match in matches}) == 1 and any(match.is_dir() for match in matches):
        return list_images(str(matches[0].parent), [match.name for match in matches])
    return None


def read_inputs(sources: Iterable[str]) -> Samples:
    """Every image in `sources`, in order, whatever their layout. A file named outright is there even if it is none."""
    sources, parts = list(sources), []
    for is_single, group in groupby(sources, _is_single_image):
        if is_single:
            parts.append(Samples.of(list(group)))
        else:
            parts += [_read_input(source, is_alone=len(sources) == 1) for source in group]
    return Samples.join(parts)


def _is_single_image(source: str) -> bool:
    """A broken link counts, so that it is reported like any other unreadable file."""
    holds_many = os.path.isdir(source) or is_archive(source) or is_table(source) or _reader_of(source)
    return os.path.lexists(source) and not holds_many


def _read_input(source: str, *, is_alone: bool) -> Samples:
    """Among several, as a shell's `*` gives them, one that holds no images must not stop the others."""
    try:
        found = _as_table((_NOWHERE, file) for file in _files_in(source))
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


def _files_in(source: str) -> list[File]:
    if not os.path.lexists(source):
        return [file for match in _matches(source) for file in _files_in(match)]
    if os.path.isdir(source) or is_archive(source):
        return [file for _, file in list_images(source).files]
    return [file for _, file in read_image_table(Path(source), labelled=False)] if is_table(source) else [source]


def _matches(pattern: str) -> list[str]:
    """The folders and files that a glob gives. Tables and archives count only if the pattern asks for them."""
    if not (matches := sorted(glob.glob(pattern, recursive=True), key=natural_order)):
        raise PyrosetError(f"{pattern}: no such file or folder")
    wanted, others, named = [], [], set(Path(pattern).parts)
    for match in matches:
        if any(is_clutter(part) and part not in named for part in Path(match).parts):
            skip([match], CLUTTER)
        elif os.path.isdir(match):
            wanted += [] if "**" in pattern else [match]  # "**" lists a folder's files itself
        elif is_table(pattern) or is_archive(pattern) or _reader_of(match) or is_image_or_array(match):
            wanted.append(match)
        else:
            skip([match], why_passed_over(match))
            others.append(match)
    warn_of_other_files(others)
    return wanted


def _place_matches(pattern: str, class_depth: int, label_column: str | None) -> list[tuple[Place, File]]:
    """The last `class_depth` folders of a file's path name its class. Tables bring their own labels."""
    if is_table(pattern):
        return [row for match in _matches(pattern) for row in read_image_table(Path(match), label_column)]
    files = _files_in(pattern)
    labels = [_class_of_path(Path(_name(file)), class_depth) for file in files]
    if len(set(labels)) > 1 and all(label.casefold() in SPLIT_OF_WORD for label in set(labels)):
        raise PyrosetError(f"the images of {pattern} have no labels: their folders are splits, and not classes")
    splits = splits_in_paths(list(map(_name, files)), labels)
    return [(Place(split, label), file) for split, label, file in zip(splits, labels, files, strict=True)]


def _class_of_path(path: Path, class_depth: int) -> str:
    folders = path.parent.parts[:-1] if is_container(path.parent.name) else path.parent.parts  # cat/images/1.jpg
    return "/".join(map(class_name, folders[-class_depth:]))


def _reader_of(file: File) -> Callable[[Path], Samples] | None:
    return next((read for is_its, read in READERS.items() if isinstance(file, str) and is_its(file)), None)


def _name(file: File) -> str:
    return file if isinstance(file, str) else file.name


def _as_table(rows: Iterable[tuple[Place, File]]) -> Samples:
    """A file of many images may bring labels, splits and groups of its own."""
    tables = []
    for read, group in groupby(rows, lambda row: _reader_of(row[1])):
        places, files = zip(*group, strict=True)
        if read is None:
            splits, labels, groups = zip(*places, strict=True)
            tables.append(
                Samples.of(files, np.array(labels)).in_split(np.array([x or "" for x in splits])).in_groups(groups)
            )
            continue
        for place, file in zip(places, files, strict=True):
            own = read(Path(file))
            if others := set(own.splits.tolist()) - {"train", "val", "test", ""}:
                raise PyrosetError(f"{file}: a split must be train, val or test; got {min(others)!r}")
            own = own.labelled(np.where(own.labels == "", place.label, own.labels))
            own = own.in_groups([place.group] * len(own)) if place.group else own
            tables.append(own.in_split(place.split or own.splits))
    return Samples.join(tables)
