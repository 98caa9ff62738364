"""Which column of a table names the files, and finding them."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import TypeVar
from urllib.parse import unquote

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.decoding import has_image_suffix
from pyroset.data.folder_names import CONTAINERS, is_annotation, is_container, role, words
from pyroset.data.listing import is_clutter
from pyroset.data.tables import Column, Table, titles

T = TypeVar("T")

_IMAGE_WORDS = ("file", "image", "img", "photo", "picture")
PATH_KEYS = (
    "path",
    *(word + end for end in ("path", "name", "file", "filename", "", "s") for word in _IMAGE_WORDS),
    *("paths", "filepaths", "filenames", "fname", *(word + "id" for word in _IMAGE_WORDS)),
    *("name", "idcode", "id", "source"),
)
_FOLDER_WORDS = {"folder", "subfolder", "dir", "subdir", "dirname", "directory", "path"}
_ABOUT = {*CONTAINERS, "file", "name", "sub", "parent"}
_URL = re.compile(r"[a-z][a-z0-9]+://|/data/(local-files|upload)/")  # the latter are Label Studio's
_UPLOAD_MARK = re.compile(r"(?<=/data/upload/)([0-9]+/)?[0-9a-f]{8}-")
_NEARLY_ALL = 0.9
_DEEPEST_SEARCH = 3  # folders below the table's
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # how our tables spell a byte of a name that is not UTF-8


def is_path(cell: str) -> bool:
    return has_image_suffix(cell) or bool(_URL.match(cell))


def path_columns(table: Table, title: str | None) -> list[Column]:
    """That of the files' names, after that of their folders if it has one. An id counts only if no column has paths."""
    if title is not None:
        return table.named(title)
    paths = [x for x in table.columns if 2 * sum(map(is_path, x.cells)) > sum(map(bool, x.cells))]
    paths = [x for x in paths if not any(is_annotation(y) or y.startswith("thumb") for y in words(x.title))]
    paths = [x for x in paths if not any(map(_URL.match, x.cells))] or paths
    paths = sorted([x for x in paths if x.key in PATH_KEYS] or paths, key=lambda x: -sum(map(len, x.cells)))
    if rivals := [x for x in paths[1:] if not all(map(str.endswith, paths[0].cells, x.cells))]:
        raise PyrosetError(
            f"{table.path}: the files could be in any of {titles([paths[0], *rivals])}; name one with --path-column"
        )
    if not (names := paths or sorted(table.find(PATH_KEYS), key=lambda x: not any(x.cells))):
        raise PyrosetError(
            f"{table.path} has no column of paths; name one of {titles(table.columns)} with --path-column"
        )
    others = [x for x in table.columns if x is not names[0] and not any(map(is_path, x.cells))]
    folders = [x for x in others if (own := set(words(x.title))) & _FOLDER_WORDS and own <= _FOLDER_WORDS | _ABOUT]
    return [*folders[:1], names[0]]


def spellings(text: str, folder: Path) -> list[str]:
    """The paths that a cell may mean: relative to `folder`, with either kind of slash or accent."""
    text = _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), text)
    forms = dict.fromkeys([*(unicodedata.normalize(x, text.replace("\\", "/")) for x in ("NFC", "NFD")), text])
    return [os.path.normpath(folder / form) if ".." not in form else str(folder / form) for form in forms]


def plain_path(path: str) -> str:
    """One spelling for a file, to look it up by."""
    return unicodedata.normalize("NFC", os.path.abspath(path))


def _path_of_url(name: str) -> str:
    """Label Studio's `?d=` holds the path of a local file."""
    if not _URL.match(name):
        return name
    path = local[1] if (local := re.search(r"/local-files/\?d=([^&]*)", name)) else re.split(r"[?#]", name)[0]
    return "/" + unquote(path).split("://")[-1].lstrip("/")


def local_path(name: str) -> str:
    """Of a URL, and without the mark that Label Studio puts before an upload's name."""
    return _path_of_url(_UPLOAD_MARK.sub("", name))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _as_number(name: str) -> str | None:
    """One key for 7, 7.0 and 00007, which a spreadsheet turns into each other. No file's name has a slash."""
    return f"/{match[1]}" if (match := re.fullmatch(r"0*([0-9]+)(?:\.0)?", name)) else None


def _look_up(index: dict[str, list[T]], name: str) -> list[T]:
    return index.get(_fold(name)) or index.get(_as_number(name) or "", [])


class FileFinder:
    """A name may lack its extension, or the folder beside the table that holds it."""

    def __init__(self, table: Path) -> None:
        self.table, self.folder = table, table.parent
        self._images_in = cache(_images_by_name)
        self._images_below = cache(self._index_subfolders)

    def find(self, names: list[str], splits: list[str]) -> list[str | None]:
        """All come from one place, the first that has most of them: a missing file must not get a namesake."""
        tried = []
        for search in (
            lambda: [self._in(self.folder, name) for name in names],
            lambda: self._below_table(names, splits),
            lambda: [self._in(Path(), name) for name in names],
            lambda: self._moved(names, list(map(_path_of_url, names)), splits),
            lambda: self._moved(names, list(map(local_path, names)), splits),
        ):
            tried.append(found := search())
            if 2 * found.count(None) <= len(found):
                break
        return min(tried, key=lambda found: found.count(None))

    def _in(self, base: Path, name: str) -> str | None:
        paths = spellings(name, base) if name else []
        if exact := next(filter(os.path.isfile, paths), None):
            return exact
        for folder, file in map(os.path.split, paths):
            if files := _look_up(self._images_in(folder), file):
                return self._only(name, files)
        return None

    def _below_table(self, names: list[str], splits: list[str]) -> list[str | None]:
        """train.csv means train/ and not test/, and so does a row's own split, if that folder has any of its images."""
        matches = {name: self._in_subfolders(name) for name in set(names)}
        split_of = {folder: role(folder).split for folder in set().union(*matches.values())}
        own_split, n_rows = role(self.table.stem).split, Counter(names)
        if own_split and own_split in split_of.values():
            splits = [own_split] * len(names)
        elif own_split == "test" and "train" in split_of.values() and all(_as_number(Path(x).stem) for x in names):
            raise PyrosetError(
                f"{self.table}: its numbered files are only among the training images; unpack the test images, or if "
                "it means those, give whole paths in the table"
            )
        with_folder = {x for name, x in zip(names, splits, strict=True) if x in map(split_of.get, matches[name])} - {""}
        counts = Counter(folder for match in matches.values() for folder in match)
        n_found = sum(map(bool, matches.values()))
        full = [folder for folder, count in counts.items() if count >= _NEARLY_ALL * n_found]
        is_main = len(full) == 1 and (is_container(full[0]) or role(full[0]) == ("train", []))

        def choose(name: str, split: str) -> tuple[str, str] | None:
            """The folder and the file. A test row could have been held out from train/, unless that has its own row."""
            folders = list(matches[name])
            if split not in with_folder:
                folders = full if is_main and full[0] in folders else folders
            elif split in (own_split, "train") or n_rows[name] > 1 or len(folders) == 1:
                folders = [x for x in folders if split_of[x] == split]
            files = [file for folder in folders for file in matches[name][folder]]
            return (folders[0], self._only(name, files)) if folders else None

        chosen = list(map(choose, names, splits))
        if len(folders := {folder for folder, _ in filter(None, chosen)}) == 1:
            note(f"the images of {self.table} are in {self.folder / folders.pop()}")
        return [match and match[1] for match in chosen]

    def _moved(self, names: list[str], paths: list[str], splits: list[str]) -> list[str | None]:
        """Absolute paths of another machine, whose first folders stand for the table's own, or for one below it."""
        parts = [x.parts if (x := PureWindowsPath(path)).anchor else () for path in paths]  # either kind of slash
        for n_dropped in range(1, max(map(len, parts))):
            ends = ["/".join(x[n_dropped:]) for x in parts]
            found = [self._in(self.folder, end) for end in ends]
            if not any(found) and len(starts := {x[:n_dropped] for x in parts if x}) == 1:
                found = self._below_table(ends, splits)
                if split := role(starts.pop()[-1]).split:  # test/1.png is not train/1.png
                    found = [x if x and self._split_of(x) in ("", split) else None for x in found]
            if any(found):
                first = dict[str | None, str]()
                for name, file in zip(names, found, strict=True):
                    if file and first.setdefault(file, name) != name:
                        raise PyrosetError(f"{self.table}: {file} could be {first[file]} or {name}; correct the paths")
                note(f"the paths in {self.table} are of another machine, and their ends are found in {self.folder}")
                return found
        return [None] * len(names)

    def _in_subfolders(self, name: str) -> dict[str, list[str]]:
        """The files that it may mean, by the folder that it would be relative to."""
        *parents, file = (part for part in name.replace("\\", "/").split("/") if part != "." or name == ".")
        return dict(_look_up(self._images_below().get(tuple(map(_fold, parents)), {}), file))

    def _split_of(self, file: str) -> str:
        return role(os.path.relpath(os.path.dirname(file), self.folder)).split

    def _only(self, name: str, files: list[str]) -> str:
        if len(files) > 1:
            raise PyrosetError(
                f"{self.table}: {name} could be {files[0]} or {files[1]}; give whole paths in the table, or name the "
                "columns that make them up, as in --path-column label/file"
            )
        return files[0]

    def _index_subfolders(self) -> dict[tuple[str, ...], dict[str, list[tuple[str, list[str]]]]]:
        """By a path's folders and then its name: each folder that it would be relative to, and the files."""
        index: dict[tuple[str, ...], dict[str, list[tuple[str, list[str]]]]] = defaultdict(lambda: defaultdict(list))
        for folder, subfolders, _ in os.walk(self.folder, followlinks=True):
            parts = Path(folder).relative_to(self.folder).parts
            subfolders[:] = sorted(x for x in subfolders if not is_clutter(x) and len(parts) < _DEEPEST_SEARCH)
            if any(map(is_container, subfolders)):  # masks/ has the same names as images/
                subfolders[:] = [x for x in subfolders if not is_annotation(x)]
            for kept in range(1, len(parts) + 1):
                base, own = "/".join(parts[:kept]), index[tuple(map(_fold, parts[kept:]))]
                for name, files in self._images_in(folder).items():
                    own[name].append((base, files))
        return index


def _images_by_name(folder: str) -> dict[str, list[str]]:
    """The folder's image files under their names, with and without the extension, whatever the case."""
    images = defaultdict(list)
    for name in sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ():
        if has_image_suffix(name):
            stem = os.path.splitext(name)[0]
            for key in filter(None, (name, stem, _as_number(stem))):
                images[_fold(key)].append(os.path.join(folder, name))
    return images
