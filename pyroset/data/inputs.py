"""What Python callers may pass as images and as labels."""

import os
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.data.names import class_name
from pyroset.data.rows import Array, Content, Source
from pyroset.data.samples import NO_SAMPLES, Samples, one_label_each

if TYPE_CHECKING:
    import pandas

OneFile: TypeAlias = "Image.Image | bytes | IO[bytes]"
OneImage: TypeAlias = "OneFile | str | os.PathLike[str] | np.ndarray"
ImageInput: TypeAlias = "np.ndarray | torch.Tensor | pandas.DataFrame | OneFile | Iterable[OneImage] | Samples"
LabelInput: TypeAlias = "np.ndarray | torch.Tensor | pandas.Series | Sequence[int | str]"

_BYTES = (bytes, bytearray, memoryview)
_MISSING_AS_TEXT = ("nan", "NaN", "<NA>")  # what `astype(str)` makes of a missing label


def is_data_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "to_numpy")


def as_samples(images: ImageInput, name: str = "images", labels: "LabelInput | None" = None) -> Samples:
    """`name` is what errors call them."""
    if labels is not None:
        found = as_samples(images, name)
        return found.labelled(
            one_label_each(as_labels(labels), len(found), name if name == "images" else f"{name} images")
        )
    if isinstance(images, Samples):
        return images
    if is_data_frame(images):
        return _from_data_frame(images, name)
    if isinstance(images, np.ndarray | torch.Tensor):
        array = _as_array(images)
        if array.dtype.kind not in "UO" or array.ndim != 1:  # those hold paths or PIL images
            return NO_SAMPLES if array.shape[:1] == (0,) else Samples.of(Array(array, name))
    if _is_one_file(images):
        return _from_items([images], name)
    if isinstance(images, str | dict) or not isinstance(images, Iterable):
        raise PyrosetError(f"{name} must be an array or a list; put a single {type(images).__name__} in a list")
    return _from_items(list(images), name)


def as_labels(labels: LabelInput) -> np.ndarray:
    # As objects, or NumPy would turn the NaN of ["a", nan] into the text "nan".
    values = np.asarray(_as_array(labels) if isinstance(labels, torch.Tensor) else labels, dtype=object)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise PyrosetError(f"labels must be one integer or string an image; their shape is {list(values.shape)}")
    return np.array([_as_label(label, index) for index, label in enumerate(values.ravel().tolist())], str)


def _as_label(label: Any, index: int) -> str:
    if isinstance(label, np.generic | np.ndarray | torch.Tensor) and not label.shape:
        label = label.item()
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    if not isinstance(text, str) or not text.strip() or text in _MISSING_AS_TEXT:
        raise PyrosetError(
            f"labels must be integers or non-empty strings, and none missing; label {index} is {label!r}"
        )
    return class_name(text)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _is_one_file(item: object) -> bool:
    return isinstance(item, (Image.Image, *_BYTES)) or hasattr(item, "read")


def _from_items(items: list[Any], name: str) -> Samples:
    if all(isinstance(item, str | os.PathLike) or _is_one_file(item) for item in items):
        return Samples.of([_as_file(item, f"{name}[{index}]") for index, item in enumerate(items)])
    if not all(isinstance(item, np.ndarray | torch.Tensor | list | tuple) for item in items):
        raise PyrosetError(f"{name} must hold paths, PIL images and files' bytes, or else arrays")
    try:
        arrays = [_as_array(item) for item in items]
    except ValueError:
        raise PyrosetError(f"{name} holds nested lists of uneven lengths") from None
    return Samples.join(Samples.of(Array(array[None], f"{name}[{index}]")) for index, array in enumerate(arrays))


def _as_file(item: Any, name: str) -> Source:
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item)
    if hasattr(item, "read"):  # from its start, as Pillow reads it: a buffer that was just written is at its end
        try:
            if hasattr(item, "seekable") and item.seekable():
                item.seek(0)
            item = item.read()
        except (OSError, ValueError):
            item = None
        if not isinstance(item, _BYTES):
            raise PyrosetError(f"{name} must be a file that is open for reading in binary mode")
    return Content.of(name, bytes(item))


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
