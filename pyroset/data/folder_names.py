"""What a folder's name says of its purpose."""

import re
from typing import NamedTuple

from pyroset.data.names import SPLIT_OF_WORD, UNKNOWN

# Words that say what a folder is for, and not what its images show.
CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "data", "dataset", "set", "split", "dir", "folder"}
_ANNOTATIONS = {"labels", "annotations", "masks", "mask", "groundtruth", "gt"}
_ANNOTATIONS |= {"segmentation", "segmentations", "segmentationclass", "segmentationobject"}
_EXTRAS = {"docs", "doc", "runs", "results", "outputs", "figures", "samples", "examples", "assets", "models", UNKNOWN}
_ROLE_OF_WORD = SPLIT_OF_WORD | dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), "unused")


class Role(NamedTuple):
    split: str | None
    """The one that a name mentions, or "unused" for images that are only to be predicted."""
    other_words: list[str]


def words(name: str) -> list[str]:
    """`segTrain2017` has seg and train, and `trainset` has train and set."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    name = re.sub(rf"(?<=\w)({'|'.join(sorted(CONTAINERS))})$", r" \1", name) if name not in CONTAINERS else name
    return re.findall(r"t10k|[^\W\d_]+", name)


def is_container(name: str) -> bool:
    return bool(words(name)) and set(words(name)) <= CONTAINERS


def is_annotation(name: str) -> bool:
    return "".join(words(name)) in _ANNOTATIONS


def is_extra(name: str) -> bool:
    return is_annotation(name) or name.casefold() in _EXTRAS


def role(name: str) -> Role:
    """Of `seg_train`, "train" and ["seg"]."""
    split = next(filter(None, map(_ROLE_OF_WORD.get, words(name))), None)
    return Role(split, [word for word in words(name) if word not in _ROLE_OF_WORD and word not in CONTAINERS])


def splits_in_paths(paths: list[str], labels: list[str]) -> list[str | None]:
    """Each file's split, if at some depth all their folders are named as splits, `train` and another among them."""
    for level in zip(*(re.split(r"[/\\]", path)[:-1] for path in paths), strict=False):
        roles = {name: role(name) for name in set(level)}
        splits = {x.split for x in roles.values()}
        are_splits = {"train"} < splits <= {"train", "val", "test"} and not any(x.other_words for x in roles.values())
        if are_splits and list(level) != labels:
            return [roles[name].split for name in level]
    return [None] * len(paths)
