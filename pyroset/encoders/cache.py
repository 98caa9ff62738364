"""Trained encoders and pretrained features, kept by content. A cache that fails only costs time."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file, cache_folder
from pyroset.base.messages import note


def cached_training(key: object, network: nn.Module, train: Callable[[], list[float]]) -> list[float]:
    """Give `network` its trained weights and return the losses. `key` covers all that they depend on."""
    path = cache_folder() / "encoders" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.safetensors"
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


def cached_features(encoder: bytes, pixels: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
    keys = [hashlib.sha256(encoder + row.tobytes()).digest() for row in pixels.cpu().numpy()]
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
