"""The rules that turn a tree of folders into splits and classes. docs/inputs.md has them as a table."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.names import SPLIT_OF_WORD, UNKNOWN, class_name, listed

# Words that say what a folder is for, and not what its images show.
_CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "data", "dataset", "set", "split", "dir", "folder"}
_ANNOTATIONS = {"labels", "annotations", "masks", "mask", "groundtruth", "gt"}
_EXTRAS = {"docs", "doc", "runs", "results", "outputs", "figures", "samples", "examples", "assets", "models", UNKNOWN}
_ROLE_OF_WORD = SPLIT_OF_WORD | dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), "unused")


@dataclass(eq=False)
class Folder:
    path: str
    name: str
    subfolders: list["Folder"] = field(default_factory=list)
    n_own: int = 0
    """The images and files of arrays that lie directly in it."""
    has_arrays: bool = False
    tables: list[str] = field(default_factory=list)

    def walk(self) -> Iterator["Folder"]:
        yield self
        for subfolder in self.subfolders:
            yield from subfolder.walk()

    @property
    def n_images(self) -> int:
        return sum(folder.n_own for folder in self.walk())

    @property
    def filled(self) -> list["Folder"]:
        return [folder for folder in self.subfolders if folder.n_images]


class Place(NamedTuple):
    split: str | None
    label: str
    """Empty for an image of no class."""


def place_folders(root: Folder, class_depth: int = 1, *, is_archive: bool = False) -> dict[Folder, Place]:
    """The place of each folder's own images. A folder that is left out has none."""
    top = _unpacked(root) if is_archive else root
    if (inner := _unwrapped(top)).filled or inner.has_arrays:
        top = inner
    if splits := _find_splits(top):
        places = dict[Folder, Place]()
        for folder in top.subfolders:
            if folder in splits:
                places |= _place_classes(_unwrapped(folder), splits[folder], class_depth)
            elif class_name(folder.name) == UNKNOWN:
                places |= dict.fromkeys(folder.walk(), Place(None, UNKNOWN))
    else:
        _check_class_folders(top)
        places = _place_classes(top, None, class_depth)
    around = [folder for folder in root.walk() if folder not in places and not places.keys().isdisjoint(folder.walk())]
    places |= dict.fromkeys(around, Place(None, ""))
    if left_out := [x.path for folder in around for x in folder.subfolders if x not in places]:
        warn(f"left out these folders, which are neither a split nor a class: {listed(left_out, 10)}")
    return places


def _words(folder: Folder) -> list[str]:
    """`segTrain2017` has seg and train, and `trainset` has train and set."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).casefold()
    name = re.sub(rf"(?<=\w)({'|'.join(sorted(_CONTAINERS))})$", r" \1", name) if name not in _CONTAINERS else name
    return re.findall(r"t10k|[^\W\d_]+", name)


def _is_container(folder: Folder) -> bool:
    return bool(words := _words(folder)) and set(words) <= _CONTAINERS


def _is_annotation(folder: Folder) -> bool:
    return "".join(_words(folder)) in _ANNOTATIONS


def _is_extra(folder: Folder) -> bool:
    return _is_annotation(folder) or folder.name.casefold() in _EXTRAS


def _role(folder: Folder) -> tuple[str | None, list[str]]:
    """The split that its name mentions, and the name's other words: "train" and ["seg"] for `seg_train`."""
    words = _words(folder)
    role = next(filter(None, map(_ROLE_OF_WORD.get, words)), None)
    return role, [word for word in words if word not in _ROLE_OF_WORD and word not in _CONTAINERS]


def _unpacked(folder: Folder) -> Folder:
    """An archive's lone top folder, under any name, is what was packed."""
    match folder.filled:
        case [only] if only.n_images > 2 * only.n_own and not _role(only)[0]:
            return _unpacked(only)
    return folder


def _unwrapped(folder: Folder) -> Folder:
    """Past any lone subfolder that only wraps: `images/`, a repeat of the name, or one that holds the splits."""
    inside = [x for x in folder.filled if not _is_annotation(x)]
    if len(inside) != 1 or inside[0].n_images < folder.n_own:
        return folder
    holds_training_split = any(_role(x)[0] == "train" and x.filled for x in inside[0].filled)
    if _is_container(inside[0]) or inside[0].name == folder.name or holds_training_split:
        return _unwrapped(inside[0])
    return folder


def _holds_classes(folder: Folder) -> bool:
    """Tells a training split from a class of trains. Files of arrays bring their own labels."""
    folder = _unwrapped(folder)
    return folder.has_arrays or folder.n_images > 2 * folder.n_own


def _class_names(folder: Folder) -> set[str]:
    return {x.name for x in _unwrapped(folder).filled}


def _named_as_splits(folders: list[Folder]) -> dict[Folder, str]:
    """`train` and `train_set` are; `seg_train` is if it has a partner such as `seg_test`, or lies alone."""
    roles = {folder: (role, rest) for folder in folders for role, rest in [_role(folder)] if role}
    named = {
        folder: role
        for folder, (role, rest) in roles.items()
        if not rest or len(folders) == 1 or any(rest == x and role != other for other, x in roles.values())
    }
    training_classes = {name for folder, role in named.items() if role == "train" for name in _class_names(folder)}
    if len(roles) == len(folders):  # `my_test` is too, if it has the classes of `train`
        named |= {folder: role for folder, (role, _) in roles.items() if _class_names(folder) & training_classes}
        if not named and len({role for role, _ in roles.values()}) > 1 and set.intersection(*map(_class_names, roles)):
            raise PyrosetError(
                f"{listed([x.path for x in folders])} could be splits or classes; "
                "name splits train, val and test, or give classes names without those words"
            )
    return named


def _find_splits(root: Folder) -> dict[Folder, str]:
    """Empty if the folders at the top are classes."""
    folders = [folder for folder in root.filled if not _is_extra(folder)]
    named = _named_as_splits(folders)
    others = [folder for folder in folders if folder not in named]
    splits = {folder: role for folder, role in named.items() if role != "unused"}
    training = [folder for folder, role in splits.items() if role == "train"]
    if not training:
        return splits if not others and any(map(_holds_classes, splits)) else {}
    has_partner = len(named) > len(training)
    if not any(map(_holds_classes, training)):
        is_wrapped = _unwrapped(training[0]) is not training[0]
        has_tables = any(folder.tables for folder in root.walk())
        if (has_partner and is_wrapped) or (not others and (has_partner or is_wrapped or has_tables)):
            raise _no_labels(training[0], root)
        if has_partner:
            warn(f"{listed([x.path for x in named])} have no class folders, so they are taken as classes, not splits")
        return {}
    if has_partner or not others:
        return splits
    if len(others) == 1:
        raise PyrosetError(
            f"{training[0].path} could be the training split, or a class beside {others[0].name}; "
            "if it is the split, give that folder, and if it is a class, rename it"
        )
    warn(f"{training[0].path} is taken as a class, since no val or test lies beside it; if it is the split, give it")
    return {}


def _no_labels(folder: Folder, root: Folder) -> PyrosetError:
    tables = [table for x in root.walk() for table in x.tables]
    remedy = f"if {tables[0]} has them, give that file" if tables else "give each class a folder, or list them in a CSV"
    return PyrosetError(f"the images in {folder.path} have no labels: it has no class folders; {remedy}")


def _check_class_folders(root: Folder) -> None:
    """`images/` beside a table or `labels/` is an export for another task, not one class."""
    candidates = [folder for folder in root.filled if not _is_annotation(folder)]
    if len(candidates) == 1 and _is_container(candidates[0]) and not candidates[0].has_arrays:
        if root.tables or any(map(_is_annotation, root.subfolders)):
            raise _no_labels(candidates[0], root)
        warn(f"{candidates[0].path} has no class folders, so its images are taken as one class")
    elif root.tables and not root.filled and not root.has_arrays:
        warn(f"the labels in {root.tables[0]}, if it has any, are read only if you give that file")
    if doubtful := [x.path for x in root.filled if _is_annotation(x) or x.name.casefold() in ("docs", "runs")]:
        warn(f"taken as a class, despite its name: {listed(doubtful)}")


def _place_classes(top: Folder, split: str | None, class_depth: int) -> dict[Folder, Place]:
    """A class is named by the first `class_depth` folders below `top`, as `Birds/Robin`."""
    places, deeper = {top: Place(split, "")}, []

    def place(folder: Folder, names: list[str]) -> None:
        label = UNKNOWN if names[0] == UNKNOWN else "/".join(names)
        if not folder.n_images:
            warn(f"{folder.path} holds no images, so it is not a class")
            places.update(dict.fromkeys(folder.walk(), Place(split, "")))
        elif len(names) < class_depth and label != UNKNOWN:
            places[folder] = Place(split, label)
            for subfolder in folder.subfolders:
                place(subfolder, [*names, class_name(subfolder.name)])
        else:
            places.update(dict.fromkeys(folder.walk(), Place(split, label)))
            deeper.extend(_unwrapped(folder).filled if label != UNKNOWN else [])

    for folder in top.subfolders:
        place(folder, [class_name(folder.name)])
    if deeper and len(top.filled) == class_depth == 1:
        warn(f"everything in {top.filled[0].path} is one class; if its subfolders are the classes, give that folder")
    elif deeper and split in (None, "train"):
        example, depth = os.path.relpath(deeper[0].path, top.path), class_depth + 1
        warn(f"deeper folders, such as {example}, join the class above; --class-depth {depth} makes them classes")
    return places
