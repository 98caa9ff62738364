"""A quoted glob: what it matches, and the class and split of each file."""

import glob
import os
from collections import Counter
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.data.folder_names import UNUSED, is_annotation, is_container, role, splits_in_paths
from pyroset.data.layout import Place
from pyroset.data.names import class_name, listed, natural_order
from pyroset.data.reading import Reading


def expand(pattern: str) -> list[str]:
    """Hidden files too. As much of its start as is a folder is taken as written, brackets and all."""
    root = os.path.dirname(pattern)
    while not os.path.isdir(root or ".") and root != os.path.dirname(root):
        root = os.path.dirname(root)
    rest = pattern.removeprefix(root).lstrip("/" + os.sep)
    matches = glob.glob(rest, root_dir=root or None, recursive=True, include_hidden=True)
    return sorted((os.path.join(root, match) for match in matches), key=natural_order)


def exists(path_or_glob: str) -> bool:
    return os.path.lexists(path_or_glob) or bool(expand(path_or_glob))


def place_matches(pattern: str, files: list[str], reading: Reading) -> list[Place]:
    """The last folders of a file's path name its class."""
    folders = {folder: Path(folder) for folder in set(map(os.path.dirname, files))}
    # cat/images/ stands for cat/, but image/ beside text/ is a class.
    n_within = Counter(x.parent for x in folders.values())
    have_siblings = {x.name for x in folders.values() if n_within[x.parent] > 1 or len(folders) == 1}
    if masks := sorted(name for name, x in folders.items() if is_annotation(x.name) and len(folders) > 1):
        reading.doubt_folders(f"{masks[0]} may be no class, by the name", "give a glob that leaves it out")
    folders = {
        name: x.parent if is_container(x.name) and x.name not in have_siblings else x for name, x in folders.items()
    }
    names = {x.name: role(x.name) for x in folders.values()}
    rests = [rest for split, rest in names.values() if split == "train"] or [[]]
    named = {name: split for name, (split, rest) in names.items() if split and rest in rests}
    if len(set(named.values())) > 1:  # as in cat/train/
        parents = {x.parent for x in folders.values() if x.name in named}
        if len(parents) > 1 and not all(role(x.name).split for x in parents):
            folders = {name: x.parent if x.parent in parents else x for name, x in folders.items()}
        elif all(x.name in named for x in folders.values()):
            raise PyrosetError(f"the images of {pattern} have no labels: their folders are splits, and not classes")
        else:
            reading.doubt_folders(f"{listed(sorted(named))} could be splits with no labels", "list the labels in a CSV")
    classes = {name: "/".join(map(class_name, x.parts[-(reading.class_depth or 1) :])) for name, x in folders.items()}
    labels = [classes[os.path.dirname(file)] for file in files]
    if any(splits := splits_in_paths(files, labels)):
        reading.note_splits(f"the folders that {pattern} matches")
    unnamed = UNUSED if "train" in splits else ""
    # Images that lie directly in test/ have no class, though test/test_tube/ is one.
    n_shared = len(Path(os.path.commonpath(list(folders.values()) or [Path()])).parts)
    tops = {name: x for name, x in folders.items() if not any(role(part).split for part in x.parts[n_shared:-1])}
    own = {name: role(x.name).split for name, x in tops.items()}
    return [
        Place(split or unnamed, "" if split and own.get(os.path.dirname(file)) == split else label)
        for file, split, label in zip(files, splits, labels, strict=True)
    ]
