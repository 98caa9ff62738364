"""The rules that turn a tree of folders into splits and classes. docs/inputs.md has them as a table."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.folder_names import CONTAINERS, UNUSED, is_annotation, is_container, is_extra, role, words
from pyroset.data.names import UNKNOWN, class_name, listed
from pyroset.data.reading import Reading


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
    """Each is empty for an image that has none."""

    split: str = ""
    label: str = ""
    group: str = ""


Doubt = Callable[[str, str], None]
"""`Reading.doubt_folders`."""


def place_folders(root: Folder, reading: Reading, *, is_archive: bool = False) -> dict[Folder, Place]:
    """The place of each folder's own images. A folder that is left out has none."""
    top, depth, doubt = _unpacked(root) if is_archive else root, reading.class_depth or 1, reading.doubt_folders
    if (inner := _unwrapped(top)).filled or inner.has_arrays:
        top = inner
    if splits := _find_splits(top, doubt):
        reading.note_splits(f"the folders {listed([x.name for x in top.subfolders if x in splits])}")
        places = dict[Folder, Place]()
        for folder in top.subfolders:
            if folder in splits:
                places |= _place_classes(_unwrapped(folder), splits[folder], depth, doubt)
            elif class_name(folder.name) == UNKNOWN:
                places |= dict.fromkeys(folder.walk(), Place("", UNKNOWN))
    else:
        _check_class_folders(top, doubt)
        if places := _place_splits_within_classes(top):
            reading.note_splits("the folders within each class")
        places = places or _place_classes(top, "", depth, doubt)
        labels = {place.label for folder, place in places.items() if folder.n_own} - {"", UNKNOWN}
        tables = [table for folder in root.walk() for table in folder.tables]
        if tables and len(labels) < 2 and top.n_images and not any(folder.has_arrays for folder in places):
            doubt(f"the images in {top.path} would be one class, but {tables[0]} could label them", "give that file")
    around = [folder for folder in root.walk() if folder not in places and not places.keys().isdisjoint(folder.walk())]
    places = dict.fromkeys(around, Place()) | places
    left_out = [x for folder in places for x in folder.subfolders if x not in places]
    if others := [x.path for x in left_out if x.name != "ground_truth"]:  # MVTec's masks, which `evaluate` reads
        warn(f"left out these folders, which are neither a split nor a class: {listed(others, 10)}")
    return places


def _unpacked(folder: Folder) -> Folder:
    """An archive's lone top folder, under any name, is what was packed."""
    match folder.filled:
        case [only] if only.n_images > 2 * only.n_own and not role(only.name).split:
            return _unpacked(only)
    return folder


def _unwrapped(folder: Folder) -> Folder:
    """Past any lone subfolder that only wraps: `images/`, a repeat of the name, or one that holds the splits."""
    inside = [x for x in folder.filled if not is_annotation(x.name)]
    if len(inside) != 1 or inside[0].n_images < folder.n_own:
        return folder
    inner = _unwrapped(inside[0])
    holds_training_split = any(role(x.name).split == "train" and x.filled for x in inner.filled)
    if is_container(inside[0].name) or inside[0].name == folder.name or holds_training_split:
        return inner
    return folder


def _holds_classes(folder: Folder) -> bool:
    """Tells a training split from a class of trains. Files of arrays bring their own labels."""
    folder = _unwrapped(folder)
    return folder.has_arrays or folder.n_images > 2 * folder.n_own


def _class_names(folder: Folder) -> set[str]:
    return {x.name for x in _unwrapped(folder).filled}


def _named_as_splits(folders: list[Folder]) -> dict[Folder, str]:
    """`train` and `train_set` are; `seg_train` is if it has a partner such as `seg_test`, or lies alone."""
    roles = {folder: (split, rest) for folder in folders for split, rest in [role(folder.name)] if split}
    if twin := _unnamed_training_split(folders):
        roles[twin] = "train", role(twin.name).other_words
    named = {
        folder: split
        for folder, (split, rest) in roles.items()
        if not rest or len(folders) == 1 or any(rest == x and split != other for other, x in roles.values())
    }
    training_classes = {name for folder, split in named.items() if split == "train" for name in _class_names(folder)}
    if len(roles) == len(folders):  # `my_test` is too, if it has the classes of `train`
        named |= {folder: split for folder, (split, _) in roles.items() if _class_names(folder) & training_classes}
        if not named and len({x for x, _ in roles.values()}) > 1 and set.intersection(*map(_class_names, roles)):
            raise _splits_or_classes(folders)
    return named


def _unnamed_training_split(folders: list[Folder]) -> Folder | None:
    """`rps` beside `rps-test`, with the same classes in both. Under any other name it could be a class."""
    unnamed = [x for x in folders if not role(x.name).split]
    if len(unnamed) != 1 or len(classes := _class_names(unnamed[0])) < 2:
        return None
    twins = [x for x in folders if role(x.name).split in ("val", "test") and _class_names(x) == classes]
    if not twins or any(role(x.name).split == "train" for x in folders):
        return None
    if role(twins[0].name).other_words != role(unnamed[0].name).other_words:
        raise _splits_or_classes(folders)
    return unnamed[0]


def _splits_or_classes(folders: list[Folder]) -> PyrosetError:
    return PyrosetError(
        f"{listed([x.path for x in folders])} could be splits or classes; "
        "name splits train, val and test, or give classes names without those words"
    )


def _find_splits(root: Folder, doubt: Doubt) -> dict[Folder, str]:
    """Empty if the folders at the top are classes."""
    folders = [folder for folder in root.filled if not is_extra(folder.name)]
    named = _named_as_splits(folders)
    others = [folder for folder in folders if folder not in named]
    splits = {folder: split for folder, split in named.items() if split != UNUSED}
    training = [folder for folder, split in splits.items() if split == "train"]
    if not training:
        if others and (doubtful := [x.path for x in splits if _holds_classes(x)]):
            doubt(f"{doubtful[0]} could be a split or a class", "put the training classes in a folder named train")
        return splits if not others and any(map(_holds_classes, splits)) else {}
    has_partner = len(named) > len(training)
    if not any(map(_holds_classes, training)):
        is_wrapped = _unwrapped(training[0]) is not training[0]
        has_tables = any(folder.tables for folder in root.walk())
        if (has_partner and is_wrapped) or (not others and (has_partner or is_wrapped or has_tables)):
            raise _no_labels(training[0], root)
        if has_partner:
            doubt(f"{listed([x.path for x in named])} could be splits with no labels", "list the labels in a CSV")
        return {}
    if has_partner or not others:
        return splits
    doubt(f"{training[0].path} could be the training split, or a class beside {others[0].name}", "give that folder")
    return {}


def _no_labels(folder: Folder, root: Folder) -> PyrosetError:
    tables = [table for x in root.walk() for table in x.tables]
    remedy = f"if {tables[0]} has them, give that file" if tables else "give each class a folder, or list them in a CSV"
    return PyrosetError(f"the images in {folder.path} have no labels: it has no class folders; {remedy}")


def _check_class_folders(root: Folder, doubt: Doubt) -> None:
    """`images/` beside a table or `labels/` is an export for another task, not one class."""
    candidates = [folder for folder in root.filled if not is_annotation(folder.name)]
    stores = [x for x in candidates if CONTAINERS & set(words(x.name)) and not _holds_classes(x)]
    are_parts = len({tuple(words(x.name)) for x in candidates}) == 1  # images_part_1 and images_part_2
    if root.tables and stores and (are_parts or role(stores[0].name).split):
        raise _no_labels(stores[0], root)
    if len(candidates) == 1 and is_container(candidates[0].name) and not candidates[0].has_arrays:
        if any(is_annotation(x.name) for x in root.subfolders):
            raise _no_labels(candidates[0], root)
        warn(f"{candidates[0].path} has no class folders, so its images are taken as one class")
    doubtful = [x.path for x in root.filled if is_annotation(x.name) or x.name.casefold() in ("docs", "runs")]
    if doubtful := doubtful + [x.path for x in candidates if len(candidates) > 1 and is_container(x.name)]:
        doubt(f"{listed(doubtful)} may be no class, by the name", "move what is no class out of the data")


def _place_splits_within_classes(top: Folder) -> dict[Folder, Place]:
    """`cat/train`, `cat/test`, `dog/train`. Empty for any other layout."""

    def splits_in(folder: Folder) -> dict[Folder, str]:
        roles = {x: role(x.name) for x in _unwrapped(folder).filled}
        splits = {x: split for x, (split, rest) in roles.items() if split and split != UNUSED and not rest}
        return splits if {"train"} < set(splits.values()) else {}

    splits = {folder: splits_in(folder) for folder in top.filled}
    if data_sets := [folder for folder, own in splits.items() if any(map(_holds_classes, own))]:
        raise PyrosetError(f"{_unwrapped(data_sets[0]).path} has splits and classes of its own; give that folder")
    if not any(splits.values()):
        return {}
    places = dict[Folder, Place]()
    for folder, own in splits.items():
        for part in own or [folder]:
            places |= dict.fromkeys(part.walk(), Place(own.get(part, ""), class_name(folder.name)))
    return places


def _without_annotations(folder: Folder) -> Iterator[Folder]:
    """A class's folders, but for `masks/` beside its images."""
    yield folder
    has_images = folder.n_own > 0 or any(is_container(x.name) for x in folder.filled)
    for subfolder in folder.subfolders:
        if not (has_images and subfolder.n_images and is_annotation(subfolder.name)):
            yield from _without_annotations(subfolder)


def _place_classes(top: Folder, split: str, class_depth: int, doubt: Doubt) -> dict[Folder, Place]:
    """A class is named by the first `class_depth` folders below `top`, as `Birds/Robin`."""
    places, deeper = {top: Place(split, "")}, list[Folder]()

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
            places.update(dict.fromkeys(_without_annotations(folder), Place(split, label)))
            deeper.extend(x for x in _unwrapped(folder).filled if x in places and label != UNKNOWN)

    for folder in top.subfolders:
        place(folder, [class_name(folder.name)])
    if deeper and len(top.filled) == class_depth == 1:
        if sum(x.n_own > 0 for x in top.filled[0].walk() if x in places) > 1:
            doubt(f"all of {top.filled[0].path} would be one class", "give the folder that holds the classes")
    elif deeper and split in ("", "train"):
        example, depth = os.path.relpath(deeper[0].path, top.path), class_depth + 1
        warn(f"deeper folders, such as {example}, join the class above; --class-depth {depth} makes them classes")
    return places
