"""Finding the files that a table names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.decoding import has_image_suffix
from pyroset.data.folder_names import is_annotation, is_container
from pyroset.data.listing import is_clutter
from pyroset.data.names import split_within

T = TypeVar("T")

_NEARLY_ALL = 0.9
_DEEPEST_SEARCH = 3  # folders below the table's
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # how our tables spell a byte of a name that is not UTF-8


def spellings(text: str, folder: Path) -> list[str]:
    """The paths that a cell may mean: relative to `folder`, with either kind of slash or accent."""
    text = _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), text)
    forms = dict.fromkeys([*(unicodedata.normalize(x, text.replace("\\", "/")) for x in ("NFC", "NFD")), text])
    return [os.path.normpath(folder / form) if ".." not in form else str(folder / form) for form in forms]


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

    def find(self, names: list[str], splits: list[str | None], labels: list[str]) -> list[str | None]:
        """Each place is searched only if no name is in those before: a missing file must not get a namesake."""
        for search in (
            lambda: [self._in(self.folder, name) for name in names],
            lambda: self._below_table(names, splits, labels),
            lambda: [self._in(Path(), name) for name in names],
            lambda: self._moved(names),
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

    def _below_table(self, names: list[str], splits: list[str | None], labels: list[str]) -> list[str | None]:
        matches = [self._in_subfolders(name) if name else {} for name in names]
        preferred = self._preferred_folders(matches)
        chosen = [self._choose(*row, preferred) for row in zip(names, matches, splits, labels, strict=True)]
        if len(folders := {folder for folder, _ in filter(None, chosen)}) == 1:
            note(f"the images of {self.table} are in {self.folder / folders.pop()}")
        return [match and match[1] for match in chosen]

    def _moved(self, names: list[str]) -> list[str | None]:
        """Absolute paths from another machine, whose first folders stand for the table's own."""
        paths = [PureWindowsPath(name) for name in names]  # which takes either kind of slash
        for n_dropped in range(1, len(paths[0].parts)) if all(path.anchor for path in paths) else ():
            if any(found := [self._in(self.folder, "/".join(path.parts[n_dropped:])) for path in paths]):
                elsewhere = PureWindowsPath(*paths[0].parts[:n_dropped]).as_posix()
                note(f"{elsewhere} in the paths of {self.table} is taken as the table's own folder")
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
        """train.csv means train/ and not test/. Otherwise, those that have nearly every name that can be found."""
        own_split = split_within(self.table.stem)
        if own_split and (named := {x for match in matches for x in match if split_within(x) == own_split}):
            for match in matches:
                for folder in set(match) - named:
                    del match[folder]
        n_found, counts = sum(map(bool, matches)), Counter(folder for match in matches for folder in match)
        return {folder for folder, count in counts.items() if count >= _NEARLY_ALL * n_found}

    def _choose(
        self, name: str, match: dict[str, list[str]], split: str | None, label: str, preferred: set[str]
    ) -> tuple[str, str] | None:
        """The folder and the file. The row's own split and label come before what is `preferred` for all rows."""
        folders = list(match)
        folders = [x for x in folders if split and split_within(x) == split] or folders
        folders = [x for x in folders if label in x.split("/")] or folders
        folders = [x for x in folders if x in preferred] or folders
        return (folders[0], self._only(name, [file for x in folders for file in match[x]])) if folders else None

    def _only(self, name: str, files: list[str]) -> str:
        if len(files) > 1:
            raise PyrosetError(f"{self.table}: {name} could be {files[0]} or {files[1]}; give whole paths in the table")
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
