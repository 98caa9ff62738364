"""Bytes that are put aside in one temporary file, which goes when nothing refers to them any more."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

from PIL import Image


class Spool:
    """Any number of threads may add and read."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self.n_bytes = 0
        weakref.finalize(self, self._file.close)

    def has_room(self, limit: int) -> bool:
        """It takes no more of the disk than it leaves free."""
        return self.n_bytes < min(limit, shutil.disk_usage(tempfile.gettempdir()).free)

    def add(self, content: IO[bytes]) -> Callable[[], bytes]:
        """A function that reads it back."""
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            shutil.copyfileobj(content, self._file)
            self._file.flush()  # so that a full disk raises here
            self.n_bytes = self._file.tell()
            return partial(self._read, start, self.n_bytes - start)

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


_MAX_KEPT_BYTES = 2 << 30
_lock = threading.Lock()
_spools: weakref.WeakSet[Spool] = weakref.WeakSet()  # one at most, for as long as any picture is in it


def keep(picture: Image.Image) -> Callable[[], Image.Image] | None:
    """A function that gives the picture back. None if there is no room, which only costs a second decoding."""
    mode, size = picture.mode, picture.size
    with suppress(OSError):
        with _lock:
            _spools.add(spool := next(iter(_spools), None) or Spool())
        if spool.has_room(_MAX_KEPT_BYTES):
            read = spool.add(io.BytesIO(picture.tobytes()))
            return lambda: Image.frombytes(mode, size, read())
    return None
