"""What a path on the command line holds: a folder, a file of arrays, a CSV, an image or a glob."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.arrays import is_array_file, read_array_file, split_named
from pyroset.data.images import Images, class_name
from pyroset.data.stores import Files
from pyroset.data.tables import read_table

_UNSUPPORTED = (".gif", ".heic", ".heif", ".avif")  # listed so that they are reported, not passed over like notes
_PICTURES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", *_UNSUPPORTED)
_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir"}
_TABLES = (".csv", ".tsv")
_KINDS = "PNG, JPEG, TIFF, BMP, WebP, .npy, .npz or IDX"

Found = list[tuple[str | None, Images]]
"""Images in input order, each stretch with its split: "train", "val", "test" or None."""


def natural_order(name: str) -> tuple[list[tuple[int, str] | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part for i, part in enumerate(parts)], name


def read_source(source: str) -> Found:
    if os.path.isdir(source):
        if not (found := _read_folder(Path(source))):
            raise PyrosetError(f"{source} holds no images ({_KINDS})")
        return found
    if _is_plain_file(source):
        return list(_read_files([(None, "", source)]))
    if os.path.lexists(source):
        return _read_csv(Path(source))
    if not (matches := sorted(glob.glob(source, recursive=True), key=natural_order)):
        raise PyrosetError(f"{source}: no such file or folder")
    # "**" lists a folder's files itself, and a table that "*" happens to match is a stray note.
    matches = [x for x in matches if _is_table(x) == _is_table(source) and not ("**" in source and os.path.isdir(x))]
    hidden = _CLUTTER_FOLDERS - set(source.split(os.sep))
    return [(None, read_inputs([x for x in matches if hidden.isdisjoint(x.split(os.sep))], source))]


def read_inputs(sources: Iterable[str], pattern: str = "") -> Images:
    """Everything in `sources`, in order. Among several files, as from a glob, clutter is passed over."""
    sources, parts = list(sources), []
    several = bool(pattern) or len(sources) > 1
    for plain, group in groupby(sources, _is_plain_file):
        if plain:
            files = [x for x in group if not several or _is_wanted(os.path.basename(x))]
            parts += [images for _, images in _read_files((None, "", file) for file in files)]
            continue
        for source in group:
            if several and _is_clutter(Path(source).name) and os.path.lexists(source):
                continue
            if several and _is_empty_folder(source):
                warn(f"{source} holds no images")
            else:
                parts += [images for _, images in read_source(source)]
    if not parts:
        raise PyrosetError(f"{pattern or ', '.join(sources[:3])} holds no images ({_KINDS})")
    return Images.join(parts)


def _is_table(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def _is_plain_file(source: str) -> bool:
    """A broken link counts, so that it is reported like any other unreadable file."""
    return os.path.lexists(source) and not os.path.isdir(source) and not _is_table(source)


def _is_empty_folder(source: str) -> bool:
    return os.path.isdir(source) and next(_walk(source), None) is None


def check_class_folders(root: Path) -> None:
    """Warn of the two slips that would lose classes without a word."""
    folders = _subfolders(_training_folder(root) or root)
    for folder in filter(_is_empty_folder, map(str, folders)):
        warn(f"{folder} holds no images, so it is not a class")
    if len(folders) == 1 and len(_subfolders(folders[0])) > 1:
        warn(f"everything in {folders[0]} is taken as one class; if its subfolders are the classes, give that folder")


def _subfolders(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if x.is_dir() and not _is_clutter(x.name))


def _is_clutter(name: str) -> bool:
    return name not in ("", "..") and (name.startswith(".") or name in _CLUTTER_FOLDERS)


def _is_wanted(name: str) -> bool:
    return not _is_clutter(name) and (name.lower().endswith(_PICTURES) or is_array_file(name))


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Follows links, but not in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        names = sorted(os.listdir(folder), key=natural_order)
    except OSError as error:
        raise PyrosetError(f"cannot read {folder}: {error.strerror}") from None
    for name in names:
        if os.path.isdir(path := os.path.join(folder, name)):
            yield from () if _is_clutter(name) else _walk(path, above | {real})
        elif _is_wanted(name):
            yield path


def _read_folder(root: Path) -> Found:
    """The first folder below the root, or below its train, val and test, names the class."""
    prefix = len(os.path.join(root, ""))
    has_splits = _training_folder(root) is not None

    def describe(file: str) -> tuple[str | None, str, str]:
        folders = file[prefix:].split(os.sep)[:-1]
        split = split_named(folders[0]) if has_splits and folders else None
        folders = folders[1:] if split else folders
        return split, class_name(folders[0]) if folders else "", file

    return list(_read_files(map(describe, _walk(str(root)))))


def _training_folder(root: Path) -> Path | None:
    return next((x for x in _subfolders(root) if split_named(x.name) == "train" and _holds_classes(x)), None)


def _holds_classes(folder: Path) -> bool:
    """Tells a training split from a class of trains."""
    return any(not _is_clutter(x.name) and (x.is_dir() or is_array_file(x.name)) for x in folder.iterdir())


def _read_files(files: Iterable[tuple[str | None, str, str]]) -> Iterator[tuple[str | None, Images]]:
    """From (split, label, path). A file of arrays may bring labels and a split of its own."""
    for (split, arrays), group in groupby(files, lambda file: (file[0], is_array_file(file[2]))):
        if not arrays:
            _, labels, paths = zip(*group, strict=True)
            yield split, Images.of(Files(paths), np.array(labels))
            continue
        for _, label, path in group:
            for own_split, images in read_array_file(Path(path)):
                yield split or own_split, images if (images.labels != "").any() else images.labelled(label)


def locate(text: str, folder: Path) -> str:
    """A path as a CSV spells it: with either kind of slash or accent, relative to the CSV or else to here."""
    forms = (text, *(unicodedata.normalize(form, text.replace("\\", "/")) for form in ("NFC", "NFD")))
    candidates = [*(str(folder / form) for form in forms), *forms]
    return next(filter(os.path.exists, candidates), candidates[1])


def _read_csv(path: Path) -> Found:
    files = []
    for line, row in read_table(path, ("path", "source", "file", "filename", "image")):
        split = split_named(row.get("split", ""))
        if not row["path"]:
            raise PyrosetError(f"{path}, line {line}: the path is empty")
        if row.get("split") and not split:
            raise PyrosetError(f"{path}, line {line}: split must be train, val or test; got {row['split']!r}")
        files.append((split, class_name(row.get("label", "")), locate(row["path"], path.parent)))
    return list(_read_files(files))


def by_split(found: Found) -> dict[str | None, Images]:
    groups = defaultdict(list)
    for split, images in found:
        groups[split].append(images)
    return {split: Images.join(parts) for split, parts in groups.items()}
