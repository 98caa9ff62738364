"""Trained encoders and pretrained features, kept by content."""

import hashlib
from collections.abc import Callable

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


def cached_features(encoder: object, pixels: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
    """`encode(pixels)`, computed only for images that the cache lacks. `encoder` covers the weights and settings."""
    prefix = _hash(encoder, pixels.device, "encoders/base.py", "encoders/pretrained.py", "base/devices.py")
    keys = [hashlib.sha256(prefix + image.tobytes()).digest() for image in pixels.cpu().numpy()]
    entries = read_entries(keys)
    if missing := [index for index, key in enumerate(keys) if key not in entries]:
        features = encode(pixels[missing]).cpu().numpy()
        write_entries(new := {keys[index]: x.tobytes() for index, x in zip(missing, features, strict=True)})
        entries |= new
    content = bytearray().join(entries[key] for key in keys)
    return torch.frombuffer(content, dtype=torch.float32).view(len(keys), -1).to(pixels.device)
