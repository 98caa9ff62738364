"""Trained encoders and pretrained features, kept by content."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from pyroset.base.cache import read_entries, write_entries
from pyroset.base.devices import has_fast_bfloat16
from pyroset.base.messages import note
from pyroset.base.provenance import fingerprint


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
    code = ("encoders/base.py", "encoders/patches.py", "encoders/pretrained.py", "data/pixels.py", "base/devices.py")
    prefix = _hash(key, device, *code)
    keys = [hashlib.sha256(prefix + content.tobytes()).digest() for content in contents]
    rows = {key: load(content)["row"] for key, content in read_entries(keys).items()}
    if missing := [index for index, key in enumerate(keys) if key not in rows]:
        computed = compute(np.array(missing)).cpu().contiguous()
        rows |= (new := {keys[index]: row for index, row in zip(missing, computed, strict=True)})
        write_entries({key: save({"row": row}) for key, row in new.items() if adds})
    return torch.stack([rows[key] for key in keys]).to(device)
