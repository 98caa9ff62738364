"""The model file: safetensors, with a versioned JSON manifest in its metadata. Nothing in it is code."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.base.sharing import without_paths
from pyroset.base.torch_state import building
from pyroset.data.scale import InputScale
from pyroset.legacy import format_1
from pyroset.legacy.encoders import rebuild
from pyroset.legacy.format_1_neck import PooledScores
from pyroset.model.fitted import FittedModel
from pyroset.model.neck import Neck, SharedFeatures, tensors_under
from pyroset.model.network import Network
from pyroset.model.novelty import NoveltyScores
from pyroset.model.patch_bank import HeatScale, PatchBank
from pyroset.model.seen import Seen
from pyroset.predictive.conformal import check_rate
from pyroset.predictive.label_sets import LabelCalibration
from pyroset.predictive.posterior import Posterior

FORMAT = 3
"""Of model files and runs alike."""
MODEL_FILE = "model.safetensors"
_NECKS: dict[str, type[Neck]] = {neck.kind: neck for neck in (SharedFeatures, NoveltyScores, PooledScores)}


def model_file(path: Path) -> Path:
    """`path`, or if that is a run's folder, the model in it."""
    return path / MODEL_FILE if path.is_dir() else path


def write_model(path: Path, model: FittedModel) -> None:
    network = model.network
    tensors = {name: x.cpu().clone(memory_format=torch.contiguous_format) for name, x in network.state_dict().items()}
    tensors["calibration_scores"] = model.calibration_scores
    tensors |= {f"seen.{name}": torch.from_numpy(x) for name, x in model.seen._asdict().items() if len(x)}
    if labels := model.label_calibration:
        tensors["label_calibration"] = labels.rows
    manifest = {
        "format": FORMAT,
        "classes": model.classes,
        "reject_rate": model.reject_rate,
        "input_scale": asdict(model.input_scale),
        "encoder": network.encoder.spec() | {"name": without_paths(network.encoder.name)},
        "neck": network.neck.spec(),
        "class_head": network.class_head.spec(),
        "set_head": network.set_head.spec(),
        "heat_scale": model.heat_scale,
        "label_sets": labels and {"is_of_class_head": labels.is_of_class_head},
        "provenance": model.provenance | {"settings": without_paths(model.provenance["settings"])},
    }
    manifest["sha256"] = _checksum(manifest, tensors)
    with atomic_file(path) as scratch:
        scratch.write_bytes(save(tensors, {"pyroset": json.dumps(manifest)}))


def read_model(path: Path, device: str | torch.device, module: nn.Module | None = None) -> FittedModel:
    """`module` is the architecture of an encoder that was the caller's own."""
    target, path = resolve_device(device), model_file(path)
    with building():
        text, tensors = _read_safetensors(path)
        try:
            manifest = json.loads(text)
            if manifest["format"] > FORMAT:
                raise PyrosetError(f"{path} has the newer format {manifest['format']}, not {FORMAT}; upgrade pyroset")
            if manifest.pop("sha256") != _checksum(manifest, tensors):
                raise ValueError("its content does not match its checksum")
            if manifest["format"] == 1:
                manifest, tensors = format_1.upgrade_model(manifest, tensors)
            _check_consistent(model := _assemble(manifest, tensors, module))
        except (LookupError, AttributeError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise PyrosetError(f"{path} is damaged or inconsistent: {cause}") from None
        model.network.to(target)
    return model


def _read_safetensors(path: Path) -> tuple[str, dict[str, Tensor]]:
    """The manifest's text, and the tensors."""
    if not path.is_file():
        raise PyrosetError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("pyroset")
            if text is None:
                raise PyrosetError(f"{path} is a safetensors file, but not a pyroset model")
            return text, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise PyrosetError(f"{path} is cut short, or is not a pyroset model ({first_line(error)})") from None


def _checksum(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    content = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        content.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        content.update(tensor.flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def _assemble(manifest: dict[str, Any], tensors: dict[str, Tensor], module: nn.Module | None) -> FittedModel:
    encoder = rebuild(manifest["encoder"], tensors_under("encoder", tensors), module)
    neck = _NECKS[manifest["neck"]["kind"]].from_spec(manifest["neck"], tensors_under("neck", tensors))
    class_head, set_head = (
        Posterior.from_spec(manifest[name], tensors_under(name, tensors)) for name in ("class_head", "set_head")
    )
    bank, scale = tensors_under("patch_bank", tensors), manifest.get("heat_scale")
    return FittedModel(
        Network(encoder, neck, class_head, set_head, PatchBank(**bank) if scale else None),
        manifest["classes"],
        tensors["calibration_scores"],
        manifest["reject_rate"],
        InputScale.from_json(manifest["input_scale"]),
        manifest["provenance"],
        HeatScale(*scale) if scale else None,
        LabelCalibration(tensors["label_calibration"], **labels) if (labels := manifest.get("label_sets")) else None,
        Seen(**{name: digests.numpy() for name, digests in tensors_under("seen", tensors).items()}),
    )


def _check_consistent(model: FittedModel) -> None:
    """Raises ValueError, or whatever torch raises for parts that do not fit together."""
    network = model.network
    if (len(model.classes), 2) != (network.class_head.widths[-1], network.set_head.widths[-1]):
        raise ValueError(f"it has {len(model.classes)} class names for {network.class_head.widths[-1]} outputs")
    outputs = network(torch.zeros(1, network.encoder.width + network.neck.reads_patch_score, dtype=torch.float32))
    is_finite = all(tensor.isfinite().all() for tensor in (*outputs.class_head, *outputs.set_head))
    if not is_finite or not (model.calibration_scores.diff() >= 0).all():
        raise ValueError("it holds numbers that are not finite, or not in order")
    if model.reject_rate is not None:
        try:
            check_rate(model.reject_rate, len(model.calibration_scores))
        except PyrosetError as error:
            raise ValueError(error) from None
