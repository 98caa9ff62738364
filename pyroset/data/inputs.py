"""What Python callers may pass as images, as labels and as numbers."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import nullcontext
from itertools import groupby
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.torch_state import seeded
from pyroset.data.boxes.crops import with_boxes
from pyroset.data.items import BYTES, is_collection, is_file, items_of, require_order
from pyroset.data.names import class_name
from pyroset.data.pixels import require_within_limit, to_bytes
from pyroset.data.rows import Array, Content, Source
from pyroset.data.samples import NO_SAMPLES, Samples, one_label_each

if TYPE_CHECKING:
    import pandas

OneFile: TypeAlias = "Image.Image | bytes | IO[bytes]"
ImageInput: TypeAlias = "np.ndarray | torch.Tensor | pandas.DataFrame | OneFile | Iterable[Any] | Dataset | Samples"
BoxInput: TypeAlias = "np.ndarray | torch.Tensor | pandas.DataFrame | Iterable[Any]"
HeldOutInput: TypeAlias = "tuple[ImageInput, LabelInput] | tuple[ImageInput, LabelInput, BoxInput] | ImageInput"
LabelInput: TypeAlias = "np.ndarray | torch.Tensor | pandas.Series | Iterable[int | str]"

_MISSING_AS_TEXT = ("nan", "NaN", "<NA>", "NaT")  # what `astype(str)` makes of a missing value


def is_data_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "to_numpy")


def as_samples(
    images: ImageInput, name: str = "images", labels: "LabelInput | None" = None, *, any_order: bool = False
) -> Samples:
    """`name` is what errors call them. Labels that the images carry are passed over.

    With `any_order`, the caller gives no answer for each image, so they may be shuffled.
    """
    if labels is None:
        if not any_order:
            require_order(images, name, "the answers")
        return _read(images, name)[0]
    require_order(images, name, "separate labels")
    (found, carried), names = _read(images, name), as_labels(labels)
    one_label_each(names, len(found), name if name == "images" else f"{name} images")
    # A stream may shuffle unseen. If it does, images that carry one label are given several.
    if isinstance(images.dataset if isinstance(images, DataLoader) else images, IterableDataset | Iterator):
        pairs = {(own, given) for own, given in zip(carried, names, strict=False) if isinstance(own, int | str)}
        if len(pairs) > len(dict(pairs)):
            raise PyrosetError(
                f"{name} carries labels that disagree with those given, and may be shuffled; give one or the other"
            )
    return found.labelled(names)


def as_labelled(
    images: ImageInput, labels: "LabelInput | None", name: str = "images", *, required: bool = True
) -> Samples:
    """With `labels`, or else with those that the images carry."""
    if labels is not None:
        return as_samples(images, name, labels)
    found, carried = _read(images, name)
    if any(label is not None for label in carried):
        return found.labelled(as_labels(carried))
    if required and (found.labels == "").any():
        raise PyrosetError(f"{name} has no labels; give them too, or let each item be a pair (image, one label)")
    return found


def as_held_out(pair: "HeldOutInput | None", name: str) -> Samples:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        return as_labelled(pair[0], pair[1], name)
    if isinstance(pair, tuple) and len(pair) == 3:
        return with_boxes(as_labelled(pair[0], pair[1], name), pair[2], f"{name} boxes")
    if pair is None:
        return NO_SAMPLES
    if ((found := as_labelled(pair, None, name, required=False)).labels == "").any():
        raise PyrosetError(f"{name} must be a pair (images, labels), or a data set whose items have labels")
    return found


def as_groups(groups: LabelInput, count: int) -> list[str]:
    if len(names := as_column(groups, "groups")) != count:
        raise PyrosetError(f"groups must hold one name for each of the {count:,} images; its shape is {[len(names)]}")
    return ["" if name is None or str(name) in _MISSING_AS_TEXT else str(name) for name in names]


def as_labels(labels: LabelInput) -> np.ndarray:
    return np.array([_as_label(label, index) for index, label in enumerate(as_column(labels, "labels"))], str)


def as_column(values: Any, name: str) -> list[Any]:
    """One plain value for each image, from [N] or [N, 1]."""
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set) or _is_scalar(values):
        raise PyrosetError(f"{name} must be a list or an array, with one for each image; got a {type(values).__name__}")
    values = np.asarray(values, object) if is_data_frame(values) else values
    column = [_as_one_value(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]
    if several := next((value for value in column if isinstance(value, list | tuple)), None):
        raise PyrosetError(f"{name} must be one integer or string an image, and an image has {len(several):,}")
    return column


def as_plain(value: Any) -> Any:
    """A scalar of NumPy or torch as Python's own. A float keeps its digits, or float32's 0.01 would be under 1%."""
    if not _is_scalar(value):
        return value
    scalar = _as_array(value)[()]
    return float(str(scalar)) if isinstance(scalar, np.floating) else value.item()


def _is_scalar(value: object) -> bool:
    return isinstance(value, np.generic | np.ndarray | torch.Tensor) and not value.shape


def _as_one_value(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray | torch.Tensor) else value
    return _as_one_value(value[0]) if isinstance(value, list | tuple) and len(value) == 1 else value


def _as_label(label: Any, index: int) -> str:
    if isinstance(label, PyrosetError):
        raise label
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    if not isinstance(text, str) or not class_name(text) or text in _MISSING_AS_TEXT:
        raise PyrosetError(
            f"labels must be integers or non-empty strings, and none missing; label {index} is {label!r}"
        )
    return class_name(text)


def _read(images: Any, name: str) -> tuple[Samples, list[Any]]:
    """The images, and the label or None that each item carries."""
    if isinstance(images, Samples):
        return images, []
    if is_data_frame(images):
        return _from_data_frame(images, name), []
    if isinstance(images, np.ndarray | torch.Tensor):
        array = _as_array(images)
        if array.dtype.kind not in "UO" or array.ndim != 1:  # those hold paths or PIL images
            found = NO_SAMPLES if array.shape[:1] == (0,) else Samples.of(Array(array, name))
            if isinstance(images, torch.Tensor) and array.ndim > 2 and array.size:
                _floats_as_bytes(np.array([array.min(), array.max()]), name)  # only to refuse normalised ones
            return found, []
    if is_file(images) and not isinstance(images, str | os.PathLike):
        images = [images]
    if not is_collection(images):
        raise PyrosetError(f"{name} must be an array or a list; put a single {type(images).__name__} in a list")
    # Loaders and random transforms draw from torch's generator, which must neither change a model nor be changed.
    with seeded(0) if isinstance(images, Dataset | DataLoader) else nullcontext():
        return _from_items(images, name)


def _from_items(images: Any, name: str) -> tuple[Samples, list[Any]]:
    """Unless they lie in a list, each is copied before the next is asked for, which may be the same object."""
    is_held = isinstance(images, list | tuple) or hasattr(images, "tolist")
    labels, files, arrays = list[Any](), list[Source](), list[Array]()

    def read() -> Iterator[np.ndarray]:
        """It yields the arrays, and puts the rest aside."""
        for index, (image, label) in enumerate(items_of(images, name)):
            labels.append(_kept_label(label))
            if is_file(image):
                files.append(_as_file(image, f"{name}[{index}]", is_held))
            else:
                yield _as_one_array(image, f"{name}[{index}]", is_held)

    if is_held:
        arrays = [Array(array[None], f"{name}[{index}]") for index, array in enumerate(read())]
    else:
        for (shape, dtype), alike in groupby(read(), lambda array: (array.shape, array.dtype)):
            start, content = len(labels) - 1, bytearray()
            for array in alike:
                content += array.tobytes()
            values = np.frombuffer(content, dtype).reshape(-1, *shape)
            arrays.append(Array(values, f"{name}[{start}:]" if start else name))
    if files and arrays:
        raise PyrosetError(f"{name} must hold paths, PIL images and files' bytes, or else arrays")
    counts = Counter(map(id, files))
    if any(counts[id(file)] > 1 and getattr(file, "is_animated", False) for file in files):
        raise PyrosetError(f"{name} repeats one picture of several frames; copy each frame, or give the iterator")
    return Samples.of(files) if files else Samples.join(map(Samples.of, arrays)), labels


def _kept_label(label: Any) -> Any:
    """A mask or a one-hot row is no label, and is not worth its memory."""
    return _as_one_value(label) if math.prod(getattr(label, "shape", ())) == 1 else None


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _as_one_array(image: Any, name: str, is_held: bool) -> np.ndarray:
    """An image, or a row of features."""
    try:
        array = _as_array(image)
    except ValueError:
        raise PyrosetError(f"{name} holds nested lists of uneven lengths") from None
    if not array.ndim or not array.size or array.dtype.kind not in "buif":
        raise PyrosetError(
            f"{name} is no image; the list must hold paths, PIL images, files' bytes or arrays of numbers"
        )
    if array.ndim > 3:
        raise PyrosetError(f"{name} is a batch, of shape {list(array.shape)}; give the DataLoader itself, or join them")
    return _floats_as_bytes(array, name) if array.ndim > 1 and (not is_held or torch.is_tensor(image)) else array


def _floats_as_bytes(pixels: np.ndarray, name: str) -> np.ndarray:
    """As they would be read, in a quarter of the memory."""
    try:
        return to_bytes(pixels) if pixels.dtype.kind == "f" else pixels
    except PyrosetError as error:
        advice = "; if they are normalised, leave out Normalize, which the encoder applies itself"
        raise PyrosetError(f"{name}: {error}{advice * bool(np.isfinite(pixels).all())}") from None


def _as_file(item: Any, name: str, is_held: bool) -> Source:
    if isinstance(item, Image.Image):
        return item if is_held else _snapshot(item, name)
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item)
    if hasattr(item, "read"):  # from its start, as Pillow reads it: a buffer that was just written is at its end
        try:
            if hasattr(item, "seekable") and item.seekable():
                item.seek(0)
            item = item.read()
        except (OSError, ValueError):
            item = None
        if not isinstance(item, BYTES):
            raise PyrosetError(f"{name} must be a file that is open for reading in binary mode")
    return Content.of(name, bytes(item))


def _snapshot(picture: Any, name: str) -> Source:
    """One that is not decoded yet stays a file, which is smaller, and may be deeper than Pillow reads it."""
    try:
        require_within_limit(*picture.size)
        if getattr(picture, "tile", None) and picture.fp and not getattr(picture, "is_animated", False):
            return _as_file(picture.fp, name, False)
        return picture.copy()
    except Exception as error:  # Pillow's decoders raise a dozen kinds on a damaged file
        return Content.unreadable(name, first_line(error))


def _from_data_frame(frame: Any, name: str) -> Samples:
    """Numeric columns are features. A single column of anything else holds files."""
    columns = {title: np.asarray(frame[title]) for title in frame.columns}
    if len(columns) < len(frame.columns):
        raise PyrosetError(f"{name} has two columns of the same name")
    for title, values in columns.items():
        if values.dtype.kind not in "buif":
            if len(columns) == 1:
                return as_samples(values.tolist(), name)
            raise PyrosetError(f"{name} must hold only numbers as features, and its column {title!r} does not")
    if not columns or not len(frame):
        return NO_SAMPLES
    return Samples.of(Array(np.column_stack(list(columns.values())), name, columns=tuple(map(str, columns))))
