"""The images in a folder or an archive. Every other file is counted, and recorded with the reason."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.archives import is_archive, read_archive
from pyroset.data.arrays import is_array_file
from pyroset.data.decoding import has_image_suffix, is_image
from pyroset.data.folder_names import words
from pyroset.data.layout import Folder
from pyroset.data.names import counted, listed, natural_order
from pyroset.data.rows import Content
from pyroset.data.skipped import skip
from pyroset.data.tables import is_table

File = str | Content
CLUTTER = "a hidden or system file"
_CLUTTER_NAMES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "__pycache__"}
_OF_PROGRAMS = re.compile(r"[/\\](__|@|\.(git|ipynb|thumb|trash|cache|apple|picasa|venv))", re.IGNORECASE)
# A run, a comparison or an explanation inside the data holds arrays and figures, which are not examples.
_OUR_FOLDERS = ({"run.json", "results.npz"}, {"comparison.json", "progress"}, {"explanation.html", "explanation.csv"})


def name_of_file(file: File) -> str:
    return file if isinstance(file, str) else file.name


def is_folder_or_archive(path: str) -> bool:
    return os.path.isdir(path) or (is_archive(path) and os.path.lexists(path))


def is_clutter(name: str) -> bool:
    """`.22 LR` is a calibre."""
    return name != ".." and (bool(re.match(r"\.\D", name)) or name.casefold() in _CLUTTER_NAMES)


def pass_over_clutter(paths: list[str]) -> None:
    """A hidden folder of images that no known program made could be a class, and is named."""
    skip(paths, CLUTTER)
    folders = {os.path.dirname(path) for path in paths if has_image_suffix(path)}
    if hidden := sorted(x for x in folders if is_clutter(os.path.basename(x)) and not _OF_PROGRAMS.search(x)):
        warn(f"left out these hidden folders of images; rename any that is a class: {listed(hidden)}")


def is_image_or_array(path: str) -> bool:
    """By its name or else its header. A damaged `.png`, or a broken link, counts, so that it is reported later."""
    return has_image_suffix(path) or is_array_file(path) or (os.path.isfile(path) and is_image(path))


def warn_of_other_files(names: list[str]) -> None:
    if names:
        kinds = Counter(os.path.splitext(name)[1].lower() or "with no extension" for name in names)
        counts = listed([f"{count:,} {kind}" for kind, count in kinds.most_common()])
        warn(f"passed over {counted(len(names), 'non-image file')} ({counts}), such as {names[0]}")


def why_passed_over(name: str) -> str:
    if is_table(name) or is_archive(name):
        return "a table or an archive, which is read only if you give it by name"
    return "not an image"


@dataclass(eq=False)
class Listing:
    root: Folder
    files: list[tuple[Folder, File]] = field(default_factory=list)
    """The images and files of arrays, in natural order."""
    other_files: dict[str, str] = field(default_factory=dict)
    """Why each is passed over."""
    clutter: list[str] = field(default_factory=list)
    members: dict[str, Callable[[], bytes]] = field(default_factory=dict)
    """An archive's other files."""

    def read(self, path: str) -> bytes | None:
        return self.members[path]() if path in self.members else None

    def report_other_files(self) -> None:
        pass_over_clutter(self.clutter)
        for path, reason in self.other_files.items():
            skip([path], reason)
        warn_of_other_files(list(self.other_files))

    def add(self, folder: Folder, file: File) -> None:
        self.files.append((folder, file))
        folder.n_own += 1
        folder.has_arrays |= isinstance(file, str) and is_array_file(file)

    def pass_over(self, folder: Folder, path: str, reason: str) -> None:
        self.other_files[path] = reason
        if is_table(path):
            is_likely = not {"train", "label", "labels"}.isdisjoint(words(os.path.basename(path)))
            folder.tables.insert(0 if is_likely else len(folder.tables), path)  # an error points to the first


def list_images(path: str, only: Collection[str] | None = None) -> Listing:
    """Of an archive, or of a folder; `only` names some of that folder's entries. The caller reports the other files."""
    listing = Listing(Folder(path, os.path.basename(os.path.abspath(path))))
    if os.path.isdir(path):
        _list_folder(listing, listing.root, frozenset(), only)
    else:
        _list_archive(listing, read_archive(path))
    return listing


def _list_folder(listing: Listing, folder: Folder, above: frozenset[str], only: Collection[str] | None = None) -> None:
    """Follows links, but not in a circle."""
    try:
        names = sorted(only or os.listdir(folder.path), key=natural_order)
    except OSError as error:
        raise PyrosetError(f"cannot read {folder.path}: {error.strerror}") from None
    if any(markers <= set(names) for markers in _OUR_FOLDERS):
        skip([folder.path], "a folder that pyroset wrote")
        warn(f"left out {folder.path}, a folder that pyroset wrote")
        return
    above |= {os.path.realpath(folder.path)}
    for name in names:
        path = os.path.join(folder.path, name)
        if is_clutter(name):
            is_listed = os.path.isdir(path) and not _OF_PROGRAMS.search(path) and os.access(path, os.R_OK)
            listing.clutter += [os.path.join(path, x) for x in os.listdir(path)] if is_listed else [path]
        elif not os.path.isdir(path):
            if is_image_or_array(path):
                listing.add(folder, path)
            else:
                listing.pass_over(folder, path, why_passed_over(path))
        elif os.path.realpath(path) not in above:
            folder.subfolders.append(subfolder := Folder(path, name))
            _list_folder(listing, subfolder, above)


def _list_archive(listing: Listing, members: dict[tuple[str, ...], Callable[[], bytes]]) -> None:
    """A member is named as if the archive were a folder: photos.zip/cat/1.jpg."""
    folders: dict[tuple[str, ...], Folder] = {(): listing.root}
    for parts in sorted(members, key=lambda parts: list(map(natural_order, parts))):
        path = "/".join([listing.root.path, *parts])
        if any(map(is_clutter, parts)):
            listing.clutter.append(path)
            continue
        for depth in range(1, len(parts)):
            if parts[:depth] not in folders:
                folders[parts[:depth]] = Folder("/".join([listing.root.path, *parts[:depth]]), parts[depth - 1])
                folders[parts[: depth - 1]].subfolders.append(folders[parts[:depth]])
        if has_image_suffix(path) or is_image(members[parts]()):
            listing.add(folders[parts[:-1]], Content(path, members[parts]))
        else:
            listing.members[path] = members[parts]
            listing.pass_over(folders[parts[:-1]], path, "not an image; from an archive, only images are read")
