"""`.npy`, `.npz` and IDX files."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError, first_line

MAX_BYTES = 16 << 30
_IDX = re.compile(r"idx\d-ubyte(\.gz)?$|\.idx(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class NotImagesError(PyrosetError):
    """The file holds no stack of images. Among images, it is a stray."""


def is_array_file(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz")) or bool(_IDX.search(name))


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
        if "pickle" in str(error) or "Python objects" in str(error):
            raise NotImagesError(
                f"cannot read {path}: it is not a plain array, and pickled objects are never loaded"
            ) from None
        raise PyrosetError(f"cannot read {path}: {first_line(error)}") from None


def arrays_under(group: object, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of those whose keys are GROUP/KEY."""
    return {key.partition("/")[2]: x for key, x in arrays.items() if key.partition("/")[0] == str(group)}
