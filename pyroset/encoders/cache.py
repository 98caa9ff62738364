"""Trained encoders and pretrained features, kept by content."""

import hashlib
from collections.abc import Callable

import torch
from safetensors.torch import load, save
from torch import Tensor

from pyroset.base.cache import read_entries, write_entries
from pyroset.base.devices import has_fast_bfloat16
from pyroset.base.messages import note
from pyroset.base.provenance import fingerprint
from pyroset.encoders.base import Encoder


def _hash(key: object, device: torch.device) -> bytes:
    """Of `key`, and of the code and arithmetic behind an encoder, which imports from these packages alone."""
    code = fingerprint("base", "data", "encoders")
    return hashlib.sha256(repr((key, code, device.type, has_fast_bfloat16(device))).encode()).digest()


def cached_training(key: object, encoder: Encoder, train: Callable[[], list[float]]) -> list[float]:
    """Give `encoder` its trained weights and return the losses. `key` covers the data and settings behind them."""
    hashed = _hash(key, encoder.device)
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
    prefix = _hash(encoder, pixels.device)
    keys = [hashlib.sha256(prefix + image.tobytes()).digest() for image in pixels.cpu().numpy()]
    entries = read_entries(keys)
    if missing := [index for index, key in enumerate(keys) if key not in entries]:
        features = encode(pixels[missing]).cpu().numpy()
        write_entries(new := {keys[index]: x.tobytes() for index, x in zip(missing, features, strict=True)})
        entries |= new
    content = bytearray().join(entries[key] for key in keys)
    return torch.frombuffer(content, dtype=torch.float32).view(len(keys), -1).to(pixels.device)
