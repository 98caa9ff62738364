"""The model file: safetensors, with a versioned JSON manifest in its metadata. Nothing in it is code."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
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
from pyroset.legacy.encoders import rebuild
from pyroset.legacy.format_1_neck import PooledScores
from pyroset.legacy.models import upgrade_model
from pyroset.model.model import Model
from pyroset.model.neck import Neck, tensors_under
from pyroset.model.parents import Parents
from pyroset.model.patch_bank import HeatScale, PatchBank
from pyroset.model.seen import Seen
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.posterior import Posterior

FORMAT = 3
"""Of model files and runs alike."""
MODEL_FILE = "model.safetensors"
_NECKS = {neck.kind: neck for neck in (Neck, PooledScores)}


def model_file(path: Path) -> Path:
    """`path`, or if that is a run's folder, the model in it."""
    return path / MODEL_FILE if path.is_dir() else path


def write_model(path: Path, model: Model) -> None:
    conformal, state = model.conformal, model.networks.state_dict()
    tensors = {name: x.cpu().clone(memory_format=torch.contiguous_format) for name, x in state.items()}
    tensors["calibration_scores"] = conformal.scores
    tensors |= {f"seen.{name}": torch.from_numpy(x) for name, x in model.seen._asdict().items() if len(x)}
    optional = {"label_calibration": conformal.labelled, "class_calibration": conformal.class_scores}
    tensors |= {name: x for name, x in optional.items() if x is not None}
    manifest = {
        "format": FORMAT,
        "classes": model.classes,
        "reject_rate": model.reject_rate,
        "ambiguous_below": conformal.ambiguous_below,
        "input_scale": asdict(model.input_scale),
        "encoder": without_paths(model.encoder.spec()),
        "neck": model.neck.spec(),
        "class_head": model.class_head.spec(),
        "set_head": model.set_head.spec(),
        "heat_scale": model.heat_scale,
        "parents": model.parents and model.parents.spec(),
        "label_sets": None if conformal.labelled is None else {"is_of_class_head": conformal.is_of_class_head},
        "provenance": model.provenance | {"settings": without_paths(model.provenance["settings"])},
    }
    manifest["sha256"] = _checksum(manifest, tensors)
    with atomic_file(path) as scratch:
        scratch.write_bytes(save(tensors, {"pyroset": json.dumps(manifest)}))


def load(
    path: str | os.PathLike[str], *, device: str | torch.device = "auto", encoder: nn.Module | None = None
) -> Model:
    """Open a model that this or any earlier release saved.

    Args:
        path: A model file, or a run's folder.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        encoder: For a model that was fitted on your own network, a module of the same architecture. A copy of it
            gets the saved weights.

    Returns:
        The model, ready to predict.

    Example:
        >>> model = pyroset.load("runs/first")
    """
    folder = Path(path).resolve() if os.path.isdir(path) else None
    target, path = resolve_device(device), model_file(Path(path))
    with building():
        text, tensors = _read_safetensors(path)
        try:
            manifest = json.loads(text)
            if manifest["format"] > FORMAT:
                raise PyrosetError(f"{path} has the newer format {manifest['format']}, not {FORMAT}; upgrade pyroset")
            if manifest.pop("sha256") != _checksum(manifest, tensors):
                raise ValueError("its content does not match its checksum")
            _check_consistent(model := _assemble(*upgrade_model(manifest, tensors, path), encoder))
        except (LookupError, AttributeError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            raise PyrosetError(f"{path} is damaged or inconsistent: {first_line(error)}") from None
        model.networks.to(target).requires_grad_(False)
    return replace(model, folder=folder)


def read_manifest(path: Path) -> dict[str, Any]:
    """Without the tensors, for a command that must know something of the model before it reads the images."""
    with (
        suppress(SafetensorError, OSError, TypeError, LookupError, ValueError),
        safe_open(model_file(path), "pt") as file,
    ):
        return json.loads(file.metadata()["pyroset"])
    return {}  # `load` says why


def has_boxes(path: Path) -> bool:
    return read_manifest(path).get("provenance", {}).get("has_boxes", False)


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


def _assemble(manifest: dict[str, Any], tensors: dict[str, Tensor], module: nn.Module | None) -> Model:
    encoder = rebuild(manifest["encoder"], tensors_under("encoder", tensors), module)
    neck = _NECKS[manifest["neck"]["kind"]].from_spec(manifest["neck"], tensors_under("neck", tensors))
    class_head, set_head = (
        Posterior.from_spec(manifest[name], tensors_under(name, tensors)) for name in ("class_head", "set_head")
    )
    scale, of_labels = manifest["heat_scale"], manifest["label_sets"] or {}
    of_labels |= {"labelled": tensors.get("label_calibration"), "class_scores": tensors.get("class_calibration")}
    of_labels["ambiguous_below"], parents = manifest["ambiguous_below"], manifest["parents"]
    return Model(
        encoder,
        neck,
        class_head,
        set_head,
        Calibration(tensors["calibration_scores"], manifest["reject_rate"], **of_labels),
        manifest["classes"],
        InputScale.from_json(manifest["input_scale"]),
        manifest["provenance"],
        Seen(**{name: digests.numpy() for name, digests in tensors_under("seen", tensors).items()}),
        scale and PatchBank(**tensors_under("patch_bank", tensors)),
        scale and HeatScale(*scale),
        parents and Parents(parents["names"], parents["by_angle"], **tensors_under("parents", tensors)),
    )


def _check_consistent(model: Model) -> None:
    """Raises ValueError, or whatever torch raises for parts that do not fit together."""
    if (len(model.classes), 2) != (model.class_head.widths[-1], model.set_head.widths[-1]):
        raise ValueError(f"it has {len(model.classes)} class names for {model.class_head.widths[-1]} outputs")
    blank = torch.zeros(1, model.encoder.width + model.neck.reads_patch_score, dtype=torch.float32)
    is_finite = all(tensor.isfinite().all() for marginal in model.marginals(blank)[:2] for tensor in marginal)
    if not is_finite or not (model.conformal.scores.diff() >= 0).all():
        raise ValueError("it holds numbers that are not finite, or not in order")
    try:
        model.conformal.at(model.reject_rate)
    except PyrosetError as error:
        raise ValueError(error) from None
