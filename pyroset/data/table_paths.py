"""Finding the files that a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.decoding import has_image_suffix
from pyroset.data.listing import is_clutter
from pyroset.data.names import split_within

_DEEPEST_SEARCH = 3  # folders below the table's
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # how our tables spell a byte of a name that is not UTF-8


def spellings(text: str, folder: Path) -> list[str]:
    """The paths that a cell may mean: with either kind of slash or accent, relative to `folder` or else to here."""
    text = _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), text)
    forms = dict.fromkeys([*(unicodedata.normalize(x, text.replace("\\", "/")) for x in ("NFC", "NFD")), text])
    return [*(os.path.normpath(folder / form) if ".." not in form else str(folder / form) for form in forms), *forms]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """A name may lack its extension, or the folder beside the table that holds it."""

    def __init__(self, table: Path) -> None:
        self.table, self.folder = table, table.parent
        self._images_in = cache(_images_by_name)
        self._images_below = cache(self._index_subfolders)

    def find(self, names: list[str], splits: list[str | None], labels: list[str]) -> list[str | None]:
        """Subfolders are searched only if no name is found without: a missing file must not get a namesake."""
        found = [self._beside_table(name) if name else None for name in names]
        if any(found):
            return found
        matches = [self._in_subfolders(name) if name else {} for name in names]
        preferred = self._preferred_folders(matches)
        chosen = [self._choose(*row, preferred) for row in zip(names, matches, splits, labels, strict=True)]
        if len(folders := {folder for folder, _ in filter(None, chosen)}) == 1:
            note(f"the images of {self.table} are in {self.folder / folders.pop()}")
        return [match and match[1] for match in chosen]

    def _beside_table(self, name: str) -> str | None:
        paths = spellings(name, self.folder)
        if exact := next(filter(os.path.isfile, paths), None):
            return exact
        for folder, file in map(os.path.split, paths):
            if files := self._images_in(folder).get(_fold(file)):
                return self._only(name, files)
        return None

    def _in_subfolders(self, name: str) -> dict[str, list[str]]:
        """The files that it may mean, by the folder that it would be relative to."""
        *parents, file = (part for part in name.replace("\\", "/").split("/") if part != "." or name == ".")
        matches = {}
        for parts, files in self._images_below().get(_fold(file), []):
            kept = len(parts) - len(parents)
            if kept > 0 and list(map(_fold, parts[kept:])) == list(map(_fold, parents)):
                matches["/".join(parts[:kept])] = files
        return matches

    def _preferred_folders(self, matches: list[dict[str, list[str]]]) -> set[str]:
        """train.csv means train/ and not test/. Otherwise, those that have every name that can be found."""
        own_split = split_within(self.table.stem)
        if own_split and (named := {x for match in matches for x in match if split_within(x) == own_split}):
            for match in matches:
                for folder in set(match) - named:
                    del match[folder]
        return set.intersection(*[set(match) for match in matches if match] or [set()])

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
            for name, files in self._images_in(folder).items():
                index[name].append((parts, files))
        return index


def _images_by_name(folder: str) -> dict[str, list[str]]:
    """The folder's image files under their names, with and without the extension, whatever the case."""
    images = defaultdict(list)
    for name in sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ():
        if has_image_suffix(name):
            for key in (name, os.path.splitext(name)[0]):
                images[_fold(key)].append(os.path.join(folder, name))
    return images
