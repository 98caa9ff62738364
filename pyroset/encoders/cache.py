"""Trained encoders and pretrained features, kept by content in one SQLite file of bounded size.

A cache that fails only costs time.
"""

import hashlib
import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from pyroset.base.devices import has_fast_bfloat16
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import cache_folder
from pyroset.base.messages import note
from pyroset.base.provenance import fingerprint

CACHE_FILE, DEFAULT_GIGABYTES = "cache.sqlite", 2
# The times have a table of their own, so that noting a use does not rewrite a large entry.
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, content BLOB);
    CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;
"""
_SELECT_CONTENT = "SELECT IFNULL(CAST(content AS BLOB), x'') FROM entries WHERE key = ?"  # damage can change its type
_SELECT_SIZE = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_CHECKSUM_BYTES = 16


def _hash(key: object, device: torch.device, *paths: str) -> bytes:
    """Of `key`, of the code under `paths`, which does the work, and of the arithmetic."""
    code = fingerprint(*paths)
    return hashlib.sha256(repr((key, code, device.type, has_fast_bfloat16(device))).encode()).digest()


def cached_training(key: object, encoder: nn.Module, train: Callable[[], list[float]]) -> list[float]:
    """Give `encoder` its trained weights and return the losses. `key` covers the data and settings behind them."""
    hashed = _hash(key, next(encoder.parameters()).device, "base", "data", "encoders")
    if content := read_entries([hashed]).get(hashed):
        note("reusing the encoder that was trained on the same images with the same settings")
        tensors = load(content)
        losses = tensors.pop("losses").tolist()
        encoder.load_state_dict(tensors)
        return losses
    losses = train()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in encoder.state_dict().items()}
    write_entries({hashed: save(tensors | {"losses": torch.tensor(losses)})})
    return losses


def cached_rows(
    key: object,
    contents: np.ndarray,
    device: torch.device,
    compute: Callable[[np.ndarray], Tensor],
    *,
    adds: bool = True,
) -> Tensor:
    """A row for each image, which its entry of `contents` identifies. `key` covers the weights and settings.

    `compute` is given the positions of those that the cache lacks.
    """
    code = [f"encoders/{name}.py" for name in ("base", "pretrained", "joined", "tiled", "colour")]
    prefix = _hash(key, device, *code, "data/pixels.py", "base/devices.py")
    keys = [hashlib.sha256(prefix + content.tobytes()).digest() for content in contents]
    rows = {key: load(content)["row"] for key, content in read_entries(keys).items()}
    if missing := [index for index, key in enumerate(keys) if key not in rows]:
        computed = compute(np.array(missing)).cpu().contiguous()
        rows |= (new := {keys[index]: row for index, row in zip(missing, computed, strict=True)})
        if adds:
            write_entries({key: save({"row": row}) for key, row in new.items()})
    return torch.stack([rows[key] for key in keys]).to(device)


def read_entries(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Those that are there, and whole."""
    found = {}

    def read(database: sqlite3.Connection) -> None:
        for key in keys:
            for (content,) in database.execute(_SELECT_CONTENT, [key]):
                if content[:_CHECKSUM_BYTES] == _checksum(key, value := content[_CHECKSUM_BYTES:]):
                    found[key] = value
                else:
                    note("the cache has damaged entries, which are made again")
        database.executemany("REPLACE INTO uses VALUES (?, ?)", [(key, time.time()) for key in found])

    _with_database(read)
    return found


def write_entries(entries: dict[bytes, bytes]) -> None:
    def write(database: sqlite3.Connection) -> None:
        for key, value in entries.items():
            database.execute("REPLACE INTO entries VALUES (?, ?)", (key, _checksum(key, value) + value))
            database.execute("REPLACE INTO uses VALUES (?, ?)", (key, time.time()))

    _with_database(write)


def _checksum(key: bytes, value: bytes) -> bytes:
    return hashlib.sha256(key + value).digest()[:_CHECKSUM_BYTES]


def _limit_in_bytes() -> float:
    text = os.environ.get("PYROSET_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return 1e9 * float(text)
    raise PyrosetError(f"PYROSET_CACHE_GB must be a number of gigabytes, or 0 for no cache; got {text!r}")


def _with_database(work: Callable[[sqlite3.Connection], None]) -> None:
    """One transaction, which leaves the file within its limit. A damaged file is removed, to be started afresh."""
    path, limit = cache_folder() / CACHE_FILE, _limit_in_bytes()
    if not limit:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.executescript(_SCHEMA)
            work(database)
            _evict(database, limit)
    except (OSError, sqlite3.Error, UnicodeDecodeError) as error:  # the last, if SQLite quotes a damaged schema
        note(f"the cache was not used: {first_line(error)}")
        if type(error) in (sqlite3.DatabaseError, UnicodeDecodeError):  # a lock or a full disk is an OperationalError
            with suppress(OSError):
                path.unlink()


def _evict(database: sqlite3.Connection, limit: float) -> None:
    """Drop the entries that were used longest ago."""

    def size() -> int:
        return database.execute(_SELECT_SIZE).fetchone()[0]

    if size() > limit:
        for (key,) in database.execute("SELECT CAST(key AS BLOB) FROM uses ORDER BY time").fetchall():
            for table in ("entries", "uses"):
                database.execute(f"DELETE FROM {table} WHERE key = ?", [key])
            if size() <= limit:
                break
