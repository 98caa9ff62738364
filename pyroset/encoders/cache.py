"""Trained encoders and pretrained features, kept by content. A cache that fails only costs time."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from pyroset.base.devices import has_fast_bfloat16
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file, cache_folder
from pyroset.base.messages import note
from pyroset.base.provenance import PACKAGE, fingerprint
from pyroset.encoders.base import Encoder


def _hash(key: object, device: torch.device) -> bytes:
    """Of `key`, and of the code and arithmetic behind an encoder, which imports from these packages alone."""
    code = fingerprint(*(PACKAGE / name for name in ("base", "data", "encoders")))
    return hashlib.sha256(repr((key, code, device.type, has_fast_bfloat16(device))).encode()).digest()


def cached_training(key: object, network: Encoder, train: Callable[[], list[float]]) -> list[float]:
    """Give `network` its trained weights and return the losses. `key` covers the data and settings behind them."""
    path = cache_folder() / "encoders" / f"{_hash(key, network.device).hex()[:32]}.safetensors"
    try:
        tensors = load(path.read_bytes())
    except (OSError, SafetensorError):
        losses = train()
    else:
        note("reusing the encoder that was trained on the same images with the same settings")
        losses = tensors.pop("losses").tolist()
        network.load_state_dict(tensors)
        return losses
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    try:
        with atomic_file(path) as scratch:
            scratch.write_bytes(save(tensors | {"losses": torch.tensor(losses)}))
    except PyrosetError as error:
        note(f"the encoder is not cached: {error}")
    return losses


def cached_features(encoder: object, pixels: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
    """`encode(pixels)`, computed only for images that the cache lacks. `encoder` covers the weights and settings."""
    prefix = _hash(encoder, pixels.device)
    keys = [hashlib.sha256(prefix + image.tobytes()).digest() for image in pixels.cpu().numpy()]
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(cache_folder() / "features.sqlite", timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            rows = [database.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone() for key in keys]
            if missing := [index for index, row in enumerate(rows) if row is None]:
                for index, features in zip(missing, encode(pixels[missing]).cpu().numpy(), strict=True):
                    rows[index] = (features.tobytes(),)
                new = [(keys[index], rows[index][0]) for index in missing]
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", new)
    except (OSError, sqlite3.Error) as error:
        note(f"features are not cached: {first_line(error)}")
        return encode(pixels)
    content = bytearray().join(row[0] for row in rows)
    return torch.frombuffer(content, dtype=torch.float32).view(len(rows), -1).to(pixels.device)
