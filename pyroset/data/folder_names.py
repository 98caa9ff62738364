"""What the name of a folder, a file or an array says of its purpose. Splits are named by one rule in every source."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple

from pyroset.data.names import UNKNOWN

UNUSED = "unused"
"""The split of images that are only to be predicted."""
# Words that say what a folder is for, and not what its images show.
CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "data", "dataset", "set", "split", "dir", "folder"}
_ANNOTATIONS = {"labels", "annotations", "masks", "mask", "groundtruth", "gt"}
_ANNOTATIONS |= {"segmentation", "segmentations", "segmentationclass", "segmentationobject"}
_EXTRAS = {"docs", "doc", "runs", "results", "outputs", "figures", "samples", "examples", "assets", "models", UNKNOWN}
_SPLIT_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "t10k", "eval", "evaluation", "holdout"),
    UNUSED: ("pred", "predict", "prediction", "unlabeled", "unlabelled"),
}
_LAST_WORD = re.compile(rf"(?<=\w)({'|'.join(sorted(CONTAINERS))}|labels?|targets|features)$")
_ROLE_OF_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words}


class Role(NamedTuple):
    split: str
    """The one that a name mentions, or empty."""
    other_words: list[str]


def words(name: str) -> list[str]:
    """`segTrain2017` has seg and train, and `trainset` has train and set."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    name = re.sub(r"h[eo]ld[\W_]?out", "holdout", name)
    name = name if name in CONTAINERS else _LAST_WORD.sub(r" \1", name)
    return re.findall(r"t10k|[^\W\d_]+", name)


def is_container(name: str) -> bool:
    return bool(words(name)) and set(words(name)) <= CONTAINERS


def is_annotation(name: str) -> bool:
    return "".join(words(name)) in _ANNOTATIONS


def is_extra(name: str) -> bool:
    return is_annotation(name) or name.casefold() in _EXTRAS


def role(name: str) -> Role:
    """Of `seg_train`, "train" and ["seg"]."""
    own = words(name)
    split = next(filter(None, map(_ROLE_OF_WORD.get, own)), "")
    return Role(split, [word for word in own if word not in _ROLE_OF_WORD and word not in CONTAINERS])


def splits_of(names: Iterable[str]) -> dict[str, str]:
    """Those of some siblings that name a split.

    `train` and `train_set` do. `test_tube` does only beside `train`, `train_tube` or `tube`, or if all do.
    """
    roles = {name: role(name) for name in set(names)}
    mentioned, by_rest = {x.split for x in roles.values()}, dict[tuple[str, ...], set[str]]()
    for split, rest in roles.values():
        by_rest.setdefault(tuple(rest), set()).add(split)
    are_all = "train" in by_rest.get((), ()) or ({"train"} < mentioned and "" not in mentioned)
    return {
        name: split or "train"
        for name, (split, rest) in roles.items()
        if (split and (not rest or are_all))
        or (rest and len(partners := by_rest[tuple(rest)]) > 1 and (split or "train" not in partners))
    }


def splits_in_paths(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Each file's split, from the first depth at which their folders are named as splits, and are not the classes."""
    for level in zip_longest(*(re.split(r"[/\\]", path)[:-1] for path in paths), fillvalue=""):
        splits = set((named := splits_of(level)).values())
        are_classes = all(name == label for name, label in zip(level, labels, strict=True) if name)
        if len(set(level)) > 1 and splits - {"train"} and splits & {"train", "test"} and not are_classes:
            is_plain = "train" in splits and not any(role(name).other_words for name in named)
            if is_plain or not go_together(level, labels):
                return [named.get(name, "") for name in level]
    return [""] * len(paths)


def go_together(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two columns say the same thing in other words, as class_name and class_id do."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def n_alike(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths share, from their start."""
    return sum(takewhile(bool, map(str.__eq__, first, second)))
