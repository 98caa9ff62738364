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
from pyroset.data.tables import Column, Table, column_key, no_header, titles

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
        return list(map(table.named, [title] if table.find([column_key(title)]) else title.split("/")))
    if any(has_image_suffix(column.title) for column in table.columns):
        raise no_header(table.path, "path")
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


def _path_of_url(name: str) -> str:
    """Label Studio's `?d=` holds the path of a local file."""
    if not _URL.match(name):
        return name
    path = local[1] if (local := re.search(r"/local-files/\?d=([^&]*)", name)) else re.split(r"[?#]", name)[0]
    return "/" + unquote(path).split("://")[-1].lstrip("/")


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
        """Each place is searched only if no name is in those before: a missing file must not get a namesake."""
        for search in (
            lambda: [self._in(self.folder, name) for name in names],
            lambda: self._below_table(names, splits),
            lambda: [self._in(Path(), name) for name in names],
            lambda: self._moved(names, list(map(_path_of_url, names)), splits),
            lambda: self._moved(names, [_path_of_url(_UPLOAD_MARK.sub("", name)) for name in names], splits),
        ):
            if any(found := search()):
                break
        return found

    def _in(self, base: Path, name: str) -> str | None:
        paths = spellings(name, base) if name else []
        if exact := next(filter(os.path.isfile, paths), None):
            return exact
        for folder, file in map(os.path.split, paths):
            if files := _look_up(self._images_in(folder), file):
                return self._only(name, files)
        return None

    def _below_table(self, names: list[str], splits: list[str]) -> list[str | None]:
        matches = [self._in_subfolders(name) if name else {} for name in names]
        preferred = self._preferred_folders(matches)
        chosen = [self._choose(*row, preferred) for row in zip(names, matches, splits, strict=True)]
        if len(folders := {folder for folder, _ in filter(None, chosen)}) == 1:
            note(f"the images of {self.table} are in {self.folder / folders.pop()}")
        return [match and match[1] for match in chosen]

    def _moved(self, names: list[str], paths: list[str], splits: list[str]) -> list[str | None]:
        """Absolute paths of another machine, whose first folders stand for the table's own, or for one below it."""
        parts = [x.parts if (x := PureWindowsPath(path)).anchor else () for path in paths]  # either kind of slash
        for n_dropped in range(1, max(map(len, parts))):
            ends = ["/".join(x[n_dropped:]) for x in parts]
            found = [self._in(self.folder, end) for end in ends]
            if not any(found) and len({x[:n_dropped] for x in parts if x}) == 1:
                found = self._below_table(ends, splits)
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
        matches = {}
        for parts, files in _look_up(self._images_below(), file):
            kept = len(parts) - len(parents)
            if kept > 0 and list(map(_fold, parts[kept:])) == list(map(_fold, parents)):
                matches["/".join(parts[:kept])] = files
        return matches

    def _preferred_folders(self, matches: list[dict[str, list[str]]]) -> set[str]:
        """train.csv means train/ and not test/. Otherwise `train` or `images`, if only that has nearly every name."""
        own_split = role(self.table.stem).split
        if own_split and (named := {x for x in set().union(*matches) if role(x).split == own_split}):
            for match in matches:
                for folder in set(match) - named:
                    del match[folder]
        n_found, counts = sum(map(bool, matches)), Counter(folder for match in matches for folder in match)
        full = [folder for folder, count in counts.items() if count >= _NEARLY_ALL * n_found]
        return {x for x in full if len(full) == 1 and (is_container(x) or role(x) == ("train", []))}

    def _choose(
        self, name: str, match: dict[str, list[str]], split: str, preferred: set[str]
    ) -> tuple[str, str] | None:
        """The folder and the file. The row's own split comes before what is `preferred`, and its label has no say."""
        folders = list(match)
        if len(folders) > 1:
            folders = [x for x in folders if split and role(x).split == split] or folders
            folders = [x for x in folders if x in preferred] or folders
        return (folders[0], self._only(name, [file for x in folders for file in match[x]])) if folders else None

    def _only(self, name: str, files: list[str]) -> str:
        if len(files) > 1:
            raise PyrosetError(
                f"{self.table}: {name} could be {files[0]} or {files[1]}; give whole paths in the table, or name the "
                "columns that make them up, as in --path-column label/file"
            )
        return files[0]

    def _index_subfolders(self) -> dict[str, list[tuple[tuple[str, ...], list[str]]]]:
        """By name, each subfolder that has such images: its path's parts, and those files."""
        index = defaultdict(list)
        for folder, subfolders, _ in os.walk(self.folder, followlinks=True):
            parts = Path(folder).relative_to(self.folder).parts
            subfolders[:] = sorted(x for x in subfolders if not is_clutter(x) and len(parts) < _DEEPEST_SEARCH)
            if any(map(is_container, subfolders)):  # masks/ has the same names as images/
                subfolders[:] = [x for x in subfolders if not is_annotation(x)]
            for name, files in self._images_in(folder).items():
                index[name].append((parts, files))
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
