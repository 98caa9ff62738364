"""Arrays of images in `.npy`, `.npz` and IDX files, with the labels that go with them."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.inputs import as_labels
from pyroset.data.names import split_within
from pyroset.data.rows import Array
from pyroset.data.samples import Samples

MAX_BYTES = 16 << 30
_IDX = re.compile(r"idx\d-ubyte(\.gz)?$|\.idx(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_array_file(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz")) or bool(_IDX.search(name))


def _label_names(name: str) -> list[str]:
    """What the labels of an array of this name are usually called."""
    swaps = [(r"images?|imgs?|data|features", word) for word in ("labels", "label", "targets", "target")]
    swaps += [(r"(?<![a-z])x(?![a-z])", "y"), (r"(?<![a-z])x(?![a-z])", "Y"), ("arr_0", "arr_1")]
    names = [re.sub(old, new, name.replace("idx3", "idx1"), flags=re.IGNORECASE) for old, new in swaps]
    return [other for other in names if other != name.replace("idx3", "idx1")]


def read_idx(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        zero, code, rank = struct.unpack(">HBB", file.read(4))
        if zero or code not in _IDX_TYPES:
            raise ValueError("it is not an IDX file")
        shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        if size > MAX_BYTES:
            raise ValueError(f"it holds more than the limit of {MAX_BYTES >> 30} GiB")
        if len(content := file.read(size)) < size:
            raise ValueError("it is cut short")
        return np.frombuffer(content, dtype).reshape(shape)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """By key; the key is "" for a file that holds one array. Nothing is ever unpickled."""
    try:
        if _IDX.search(path.name):
            return {"": read_idx(path)}
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            if sum(member.file_size for member in content.zip.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds more than the limit of {MAX_BYTES >> 30} GiB")
            return {key: x for key, x in content.items() if isinstance(x, np.ndarray)}
    except (OSError, ValueError, EOFError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        cause = "it is not a plain array, and pickled objects are never loaded" if "pickle" in str(error) else None
        raise PyrosetError(f"cannot read {path}: {cause or first_line(error)}") from None


def arrays_under(group: object, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of those whose keys are GROUP/KEY."""
    return {key.partition("/")[2]: x for key, x in arrays.items() if key.partition("/")[0] == str(group)}


def read_array_file(path: Path) -> Samples:
    """Each array of images in the file, in the split that its name suggests. A file of labels gives none."""
    arrays = load_arrays(path)
    flat = {key: array for key, array in arrays.items() if array.ndim == 1 or array.shape[1:] == (1,)}
    stacks = {key: array for key, array in arrays.items() if array.ndim > 1 and key not in flat}
    found = []
    for key, array in stacks.items():
        if key:
            paired = [flat[name] for name in _label_names(key) if name in flat]
            labels = paired or [x for x in flat.values() if len(stacks) == len(flat) == 1 and len(x) == len(array)]
        else:
            siblings = [path.with_name(name) for name in _label_names(path.name)]
            labels = [x for sibling in siblings if sibling.is_file() for x in load_arrays(sibling).values()]
        source = Array(array, str(path), key if len(stacks) > 1 else "")
        try:
            images = Samples.of(source, as_labels(labels[0]) if labels else None)
        except PyrosetError as error:
            raise PyrosetError(f"{path}: {error}") from None
        found.append(images.in_split(split_within(key) or split_within(path.name) or ""))
    return Samples.join(found)
