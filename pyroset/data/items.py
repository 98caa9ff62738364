"""Taking a list, a generator, a torch `Dataset` or a `DataLoader` apart into images, each with any label it carries."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils import data

from pyroset.base.errors import PyrosetError

BYTES = (bytes, bytearray, memoryview)
_IMAGE_KEYS = ("image", "images", "img", "pixel_values", "x")  # the first that is there
_LABEL_KEYS = ("label", "labels", "target", "y")


class Item(NamedTuple):
    image: Any
    label: Any = None


def is_file(image: object) -> bool:
    return isinstance(image, (str, os.PathLike, Image.Image, *BYTES)) or hasattr(image, "read")


def is_collection(images: object) -> bool:
    """A data set need have no more than a length and an index."""
    is_indexed = hasattr(images, "__len__") and hasattr(images, "__getitem__")
    return (isinstance(images, Iterable) or is_indexed) and not isinstance(images, str | Mapping)


def require_order(images: object, name: str, matched: str) -> None:
    """Refuses a `DataLoader` whose images the caller could not line up with something else."""
    if not isinstance(images, data.DataLoader):
        return
    if isinstance(images.dataset, data.IterableDataset):
        is_ordered = images.num_workers < 2  # the workers' streams are interleaved
    else:
        order = images.sampler if images.batch_sampler is None else images.batch_sampler
        while type(order) is data.BatchSampler:
            order = order.sampler
        is_ordered = isinstance(order, data.SequentialSampler | Sequence | np.ndarray)
    is_sized = isinstance(images.dataset, Sized) and images.batch_size
    if images.drop_last and (not is_sized or len(images.dataset) % images.batch_size):  # type: ignore[arg-type, operator]
        raise PyrosetError(f"{name} is a DataLoader that drops its last images; give its dataset, or drop_last=False")
    if not is_ordered or (images.num_workers > 1 and not images.in_order):
        raise PyrosetError(
            f"{name} is a DataLoader that may shuffle, so {matched} cannot be matched to its images; "
            "give its dataset, or a loader with shuffle=False and no random sampler"
        )


def items_of(images: Any, name: str) -> Iterator[Item]:
    """One at a time, since the next may overwrite it. A label that cannot be told is the error that says why."""
    if isinstance(getattr(images, "iterable", None), data.DataLoader) or "DataLoaderIter" in type(images).__name__:
        raise PyrosetError(f"{name} gives batches, which could be taken for images; give the DataLoader itself")
    is_loader = isinstance(images, data.DataLoader)
    parts = _parts(images.dataset if is_loader else images)
    are_folders = all(map(_is_folder, parts))
    if is_loader:
        items = (item for batch in images for item in _unbatched(batch, images, name))
        if not are_folders:
            return items
        if any(part.classes != parts[0].classes for part in parts):
            cause = PyrosetError(f"{name} joins folders that number their classes differently; give its dataset")
            return (Item(image, cause) for image, _ in items)
        return (Item(image, parts[0].classes[int(x)] if _is_number(x) else x) for image, x in items)
    if are_folders:
        return (_from_folder(images, index) for index in range(len(images)))
    each = images if isinstance(images, Iterable) else (images[index] for index in range(len(images)))
    return (_taken_apart(item, name, isinstance(images, data.Dataset)) for item in each)


def _from_folder(dataset: Any, index: int) -> Item:
    """Untransformed files are left on disk, to be decoded when they are needed."""
    if type(dataset) is data.Subset:
        return _from_folder(dataset.dataset, int(dataset.indices[index]))
    if type(dataset) is data.ConcatDataset:
        part = int(np.searchsorted(dataset.cumulative_sizes, index := index % len(dataset), "right"))
        return _from_folder(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    is_plain = dataset.transform is None and dataset.loader is _folder_module().default_loader
    image, number = dataset.samples[index] if is_plain else dataset[index]
    return Item(image, dataset.classes[number])


def _folder_module() -> Any:
    """torchvision takes seconds to import, and whoever has one of its data sets has imported it."""
    return sys.modules.get("torchvision.datasets.folder")


def _is_folder(dataset: Any) -> bool:
    """An `ImageFolder` numbers whichever subfolders it finds, so only their names mean the same in another."""
    module = _folder_module()
    is_stock = module is not None and getattr(type(dataset), "__getitem__", None) is module.DatasetFolder.__getitem__
    return is_stock and dataset.target_transform is None


def _parts(dataset: Any) -> list[Any]:
    if type(dataset) is data.Subset:
        return _parts(dataset.dataset)
    return [x for part in dataset.datasets for x in _parts(part)] if type(dataset) is data.ConcatDataset else [dataset]


def _taken_apart(item: Any, name: str, is_of_dataset: bool) -> Item:
    """Outside a data set, a list of like things is one array, by its rows."""
    if isinstance(item, Mapping):
        if not (keys := [key for key in _IMAGE_KEYS if key in item]):
            raise PyrosetError(f"{name} holds dictionaries with none of the keys {', '.join(_IMAGE_KEYS)}")
        labels = [item[key] for key in _LABEL_KEYS if key in item]
        return Item(item[keys[0]], labels[0] if len(labels) == 1 else None)
    if isinstance(item, list | tuple) and item and (is_file(item[0]) or _rank(item[0])):
        is_tuple = isinstance(item, tuple) and (is_of_dataset or len(item) == 1)
        if is_tuple or isinstance(item[-1], str) or _kind(item[0]) != _kind(item[-1]):
            return Item(*item) if len(item) == 2 else Item(item[0])  # of three, either might be the label
    return Item(item)


def _unbatched(batch: Any, loader: data.DataLoader[Any], name: str) -> Iterable[Item]:
    if loader.batch_sampler is None:  # nothing was collated, but the data set may give whole batches
        images, labels = item = _taken_apart(tuple(batch) if isinstance(batch, list) else batch, name, True)
        if _rank(images) < 4 and not isinstance(loader.sampler, data.BatchSampler):
            return [item]
    elif isinstance(batch, list | tuple):
        is_stacked = loader.collate_fn is data.default_collate or getattr(batch[0], "ndim", 0) == 4
        is_alike = isinstance(batch, list) and _kind(batch[0]) == _kind(batch[-1])
        if is_file(batch[0]) or (is_alike and not is_stacked):  # a list of the items, and not of their columns
            return (_taken_apart(item, name, True) for item in batch)
        images, labels = _taken_apart(tuple(batch), name, True)
    else:
        images, labels = _taken_apart(batch, name, True)
    if not (is_collection(images) and _rank(images)):
        raise PyrosetError(f"{name} gives batches that hold no images, or no features [N, D]")
    return map(Item, images, labels if _rank(labels) and len(labels) == len(images) else repeat(None))


def _is_number(label: object) -> bool:
    return isinstance(label, int | np.integer | Tensor) and not _rank(label)


def _rank(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + _rank(value[0]) if value else 1
    return value.ndim if isinstance(value, np.ndarray | Tensor) else 0


def _kind(value: Any) -> object:
    """Alike for two images, or for two pairs, and not for an image and its label."""
    if isinstance(value, list | tuple) and value and (is_file(value[0]) or _rank(value[0])):
        return tuple(map(_kind, value[:2]))
    return is_file(value), isinstance(value, str), _rank(value)
