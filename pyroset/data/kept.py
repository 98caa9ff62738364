"""Pictures that were decoded to identify them, kept on disk so that a fit need not decode them again."""

import io
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from PIL import Image

from pyroset.data.spool import Spool

MAX_BYTES = 2 << 30
_lock = threading.Lock()
_spools: weakref.WeakSet[Spool] = weakref.WeakSet()  # one at most, for as long as any picture is in it


def keep(picture: Image.Image) -> Callable[[], Image.Image] | None:
    """A function that gives the picture back. None if there is no room, which only costs a second decoding."""
    mode, size = picture.mode, picture.size
    with suppress(OSError):
        with _lock:
            _spools.add(spool := next(iter(_spools), None) or Spool())
        if spool.n_bytes < min(MAX_BYTES, shutil.disk_usage(tempfile.gettempdir()).free):
            read = spool.add(io.BytesIO(picture.tobytes()))
            return lambda: Image.frombytes(mode, size, read())
    return None
