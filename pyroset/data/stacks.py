"""Which arrays of a file are stacks of images, and which hold their labels, splits and groups."""

import re
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.arrays import NotImagesError, is_array_file, load_arrays
from pyroset.data.folder_names import role, words
from pyroset.data.inputs import as_labels
from pyroset.data.names import listed
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.rows import Array
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.table_labels import LABEL_KEYS, NEVER_LABELS, plain_label_column, unclear
from pyroset.data.table_splits import read_splits
from pyroset.data.tables import Column, Table

MANY = 5
"""So many files of one kind are the data, and no strays."""
_MOST_BANDS = 16
_SHORT_SPLITS = {"tr": "train", "va": "val", "te": "test"}
_IMAGE_TITLES = ("", "x", "features", "inputs", "pixels")  # "images" and "data" leave no title
_LABEL_TITLES = ("label", "labels", "y", "target", "targets")
_NOT_OWN_WORDS = {*_IMAGE_TITLES, *_LABEL_TITLES}


class _Key(NamedTuple):
    title: str
    split: str
    number: str


def stem_of(file: str) -> str:
    """Without any of its suffixes, of which .idx.gz has two."""
    return Path(file).name.partition(".")[0]


def _spaced(key: str) -> str:
    """Sets apart the x of `xtrain`. Arrays that were saved without names are arr_0 and arr_1."""
    key = {"arr_0": "x", "arr_1": "y"}.get(key, key)
    key = re.sub(r"(?i)^([xy])_?(tr|va|te)$", lambda x: f"{x[1]}_{_SHORT_SPLITS[x[2].lower()]}", key)
    return re.sub(r"(?i)^([xy])(?=train|test|val)|(?:(?<=train)|(?<=test)|(?<=val))([xy])$", r"_\1\2_", key)


def _parsed(key: str) -> _Key:
    """`trainX2` is "x", "train" and "2"."""
    split, rest = role(key := _spaced(key))
    return _Key("".join(rest), split, "".join(re.findall(r"[0-9]", key)))


def read_array_file(path: Path, reading: Reading | None = None) -> Samples:
    """Each stack of images in the file, with its labels if there is a `reading`. A file of labels gives none."""
    arrays = load_arrays(path)
    if "" in arrays and arrays[""].ndim < 3 and _is_of_labels(path.name):
        return NO_SAMPLES
    stacks = [key for key, array in arrays.items() if array.ndim > 1 and array.shape[1:] != (1,)]
    if not stacks and (shapes := [str(list(x.shape)) for x in arrays.values() if x.size]):
        raise NotImagesError(f"{path} holds no images: its shape is {listed(shapes)}")
    keys, found = {key: _parsed(key) for key in arrays}, []
    images = [key for key in stacks if keys[key].title not in _LABEL_TITLES]
    images = [key for key in images if arrays[key].ndim > 2] or images
    images = [key for key in images if keys[key].title in _IMAGE_TITLES] or images
    if reading and reading.path_column and "" not in arrays:
        images = [key for key in stacks if keys[key].title == _parsed(reading.path_column).title]
    if reading and len({keys[key][1:] for key in images}) != max(len(images), bool(stacks)):
        raise PyrosetError(f"{path}: the images could be in any of {listed(stacks)}; name one with --path-column")
    for key in images:
        is_alone = len(images) == 1 and not keys[key].split
        others = {x: arrays[x] for x in arrays if x not in images and (is_alone or keys[x][1:] == keys[key][1:])}
        others = others if key else _labels_beside(path)
        _require_a_stack(path, key, arrays[key], list(others.values()))
        try:
            rows = Samples.of(Array(arrays[key], str(path), key if len(stacks) > 1 else "")).in_split(keys[key].split)
        except PyrosetError as error:
            raise NotImagesError(str(error)) from None
        found.append(_described(rows, path, others, reading) if reading and len(rows) else rows)
    if extras := [key for key in stacks if key not in images and keys[key].title not in _LABEL_TITLES]:
        note(f"the images of {path} are in {listed(images)}, and not in {listed(extras)}")
    if len(set((data := Samples.join(found)).splits.tolist())) > 1 and reading:
        reading.note_splits(f"the arrays in {path}")
    return data


def _is_of_labels(name: str) -> bool:
    return not set(words(_spaced(stem_of(name)))).isdisjoint(_LABEL_TITLES)


def _pair_of(name: str) -> _Key:
    """What the names X_train.npy and train_labels.npy have in common."""
    stem = _spaced(re.sub(r"idx\d", "", stem_of(name)))
    return _parsed(stem)._replace(title="".join(x for x in role(stem).other_words if x not in _NOT_OWN_WORDS))


@lru_cache(maxsize=1)
def _files_of_labels(folder: Path, changed: int) -> dict[_Key, list[Path]]:
    found = dict[_Key, list[Path]]()
    for path in sorted(folder.iterdir()):
        if is_array_file(path.name) and path.suffix.lower() != ".npz" and _is_of_labels(path.name):
            found.setdefault(_pair_of(path.name), []).append(path)
    return found


def _labels_beside(path: Path) -> dict[str, np.ndarray]:
    files = _files_of_labels(path.parent, path.parent.stat().st_mtime_ns).get(_pair_of(path.name), [])
    files = list({x.name.removesuffix(".gz"): x for x in files if x != path}.values())
    return {"labels" if len(files) == 1 else file.name: load_arrays(file)[""] for file in files}


def _require_a_stack(path: Path, key: str, array: np.ndarray, others: list[np.ndarray]) -> None:
    """[3, H, W] could be one image, as could any few bands in a folder of such files, unless each has a label."""
    if array.ndim != 3 or key in ("images", "imgs") or "idx" in path.name:
        return
    count, height, width = array.shape
    has_few_bands = 1 < count <= _MOST_BANDS and len(list(islice(path.parent.glob(f"*{path.suffix}"), MANY))) == MANY
    has_bands_last = width <= _MOST_BANDS and 2 * width <= min(count, height)
    if (count == 3 or has_few_bands or has_bands_last) and not any(x.shape[:1] == (count,) for x in others):
        raise NotImagesError(
            f"{path} has shape {list(array.shape)}, which could be one image or {count} grey ones; "
            "add an axis, as [1, C, H, W] or [N, H, W, 1]"
        )


def _described(images: Samples, path: Path, arrays: dict[str, np.ndarray], reading: Reading) -> Samples:
    """The `arrays` that have a value for each image are the columns of a table. `y_train` is its column `y`."""
    vectors, titles = {}, [_parsed(key).title for key in arrays]
    for key, array in arrays.items():
        title, split, _ = _parsed(key)
        if (title in _LABEL_TITLES and array.ndim) or (title in LABEL_KEYS and array.ndim == 2):
            array = _as_vector(path, array, len(images))
        if array.shape in ((len(images),), (len(images), 1)):
            is_of_stack = (title in _LABEL_TITLES or split == images.splits[0] != "") and titles.count(title) == 1
            vectors[title if is_of_stack else key] = array.ravel()
        elif split in ("val", "test") and not images.splits[0] and reading.split_by is None:
            raise PyrosetError(
                f"{path}: {key} seems to pick the {split} images; save an array `split` with a name for each image, "
                f"or give --split-by {NO_SPLITS}"
            )
    columns = [Column(title, list(map(_as_text, values.tolist()))) for title, values in vectors.items()]
    table, wanted = Table(path, columns, list(range(len(images)))), reading.label_column
    if wanted and wanted not in vectors and _parsed(wanted).title in vectors:
        wanted = _parsed(wanted).title
    labels = plain_label_column(table, wanted)
    split_columns, splits = read_splits(table, reading, labels)
    others = [x for x in columns if x not in split_columns and x.key not in NEVER_LABELS]
    if len(candidates := [labels] if labels else [x for x in others if x.key in LABEL_KEYS] or others) > 1:
        raise unclear(table, candidates)
    try:
        images = images.labelled(as_labels(vectors[candidates[0].title])) if candidates else images
    except PyrosetError as error:
        raise PyrosetError(f"{path}: {error}") from None
    if groups := [x for x in table.find(["group"]) if x is not labels]:
        images = images.in_groups(groups[0].cells)
    return images.in_split(np.array(splits)) if any(splits) else images


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _as_vector(path: Path, labels: np.ndarray, count: int) -> np.ndarray:
    if len(labels) != count:
        raise PyrosetError(f"{path}: there are {count:,} images but {len(labels):,} labels")
    if labels.size == count:
        return labels
    if labels.ndim != 2 or not np.isin(labels, (0, 1)).all() or (labels.sum(1) != 1).any():
        raise PyrosetError(f"{path}: labels must be one an image, or one-hot; their shape is {list(labels.shape)}")
    return labels.argmax(1)
