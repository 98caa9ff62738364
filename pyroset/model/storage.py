"""The model file: safetensors, with a versioned JSON manifest in its metadata. Nothing in it is code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pyroset.base.devices import resolve_device, seeded
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.encoders.catalogue import rebuild
from pyroset.model.network import Network, Scaler
from pyroset.model.novelty import Evidence
from pyroset.predictive.conformal import check_rate
from pyroset.predictive.posterior import Posterior

FORMAT = 1
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True, eq=False)
class Contents:
    network: Network
    classes: list[str]
    held_out: np.ndarray
    """The unknown scores of the calibration images, in rising order."""
    reject_rate: float | None
    provenance: dict[str, Any]
    """Settings with the seed, library versions and data hashes. Prediction reads none of it."""


def serialise(contents: Contents) -> bytes:
    network = contents.network
    tensors = {name: x.cpu().clone(memory_format=torch.contiguous_format) for name, x in network.state_dict().items()}
    tensors["held_out"] = torch.from_numpy(contents.held_out)
    manifest = {
        "format": FORMAT,
        "classes": contents.classes,
        "reject_rate": contents.reject_rate,
        "encoder": network.encoder.spec(),
        "class_head": network.class_head.spec(),
        "set_head": network.set_head.spec(),
        "evidence": network.evidence and network.evidence.spec(),
        "provenance": contents.provenance,
    }
    manifest["sha256"] = _checksum(manifest, tensors)
    return save(tensors, {"pyroset": json.dumps(manifest)})


def write_model(path: Path, contents: Contents) -> None:
    with atomic_file(path) as scratch:
        scratch.write_bytes(serialise(contents))


def _checksum(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    content = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        content.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        content.update(tensor.flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def read_model(path: Path, device: str) -> Contents:
    target = resolve_device(device)
    path = path / MODEL_FILE if path.is_dir() else path
    if not path.is_file():
        raise PyrosetError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("pyroset")
            if text is None:
                raise PyrosetError(f"{path} is a safetensors file, but not a pyroset model")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise PyrosetError(f"{path} is cut short, or is not a pyroset model ({first_line(error)})") from None
    try:
        manifest = json.loads(text)
        if manifest["format"] > FORMAT:
            raise PyrosetError(f"{path} has the newer format {manifest['format']}, not {FORMAT}; upgrade pyroset")
        if manifest.pop("sha256") != _checksum(manifest, tensors):
            raise ValueError("its content does not match its checksum")
        with seeded(0):  # building layers draws initial weights, and the caller's random state is not ours
            contents = _assemble(manifest, tensors)
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise PyrosetError(f"{path} is damaged or inconsistent: {cause}") from None
    contents.network.to(target)
    return contents


def _assemble(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    def part(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(f"{prefix}."): x for name, x in tensors.items() if name.startswith(f"{prefix}.")}

    encoder = rebuild(manifest["encoder"])
    encoder.load_state_dict(part("encoder"))
    class_head, set_head = (Posterior.from_spec(manifest[name], part(name)) for name in ("class_head", "set_head"))
    evidence = manifest["evidence"] and Evidence.from_spec(manifest["evidence"], part("evidence"))
    network = Network(encoder, Scaler(**part("scaler")), class_head, set_head, evidence)
    classes, held_out, rate = manifest["classes"], tensors["held_out"].numpy(), manifest["reject_rate"]
    if (len(classes), 2) != (class_head.widths[-1], set_head.widths[-1]):
        raise ValueError(f"it has {len(classes)} class names for {class_head.widths[-1]} outputs")
    if not network(torch.zeros(1, encoder.width)).isfinite().all() or not (np.diff(held_out) >= 0).all():
        raise ValueError("it holds numbers that are not finite, or not in order")
    if rate is not None:
        try:
            check_rate(rate, len(held_out))
        except PyrosetError as error:
            raise ValueError(error) from None
    return Contents(network, classes, held_out, rate, manifest["provenance"])
