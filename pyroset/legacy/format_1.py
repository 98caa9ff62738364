"""Models of format 1, renamed to what format 2 calls their parts."""

import re
from dataclasses import asdict
from typing import Any, TypeVar

from torch import Tensor

from pyroset.data.pixels import Frame
from pyroset.encoders.hf_models import to_timm
from pyroset.encoders.pretrained import Blueprint
from pyroset.legacy.encoders import Format1Blueprint
from pyroset.model.neck import tensors_under

T = TypeVar("T")

# A tensor's key is the path of attributes that leads to it. Each pattern is applied in turn.
_TENSOR_KEYS = {
    r"^held_out$": "calibration_scores",
    r"^scaler\.": "neck.scaler.",
    r"^evidence\.basis$": "neck.principal_axes",
    r"^evidence\.centre$": "neck.score_centre",
    r"^evidence\.spread$": "neck.score_scale",
    r"^evidence\.embedder\.": "neck.embedder.",
    r"^evidence\.embedding\.": "neck.embedding_space.",
    r"^evidence\.features\.": "neck.feature_space.",
    r"_space\.shapes\.whiten$": "_space.whitening",
    r"_space\.shapes\.centre$": "_space.whitened_means",
    r"_space\.neighbours\.": "_space.",
}
INPUT_SCALE = {"min_side": None}  # pictures were read, and hashed, at their full size


def renamed(values: dict[str, T], patterns: dict[str, str]) -> dict[str, T]:
    for old, new in patterns.items():
        values = {re.sub(old, new, key): value for key, value in values.items()}
    return values


def to_format_2(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if (evidence := manifest["evidence"]) is None:
        neck = {"kind": "shared features"}
    else:
        neck = {"kind": "pooled scores", "score_names": evidence["names"], "embedder": evidence["embedder"]}
    encoder = manifest["encoder"]
    if "config" in encoder:
        blueprint, tensors = (_dinov2 if encoder["name"].startswith("hf:") else _timm)(encoder, tensors)
        encoder = encoder | {"blueprint": asdict(blueprint)}
    added = {"neck": neck, "input_scale": INPUT_SCALE, "heat_scale": None, "label_sets": None}
    return manifest | {"encoder": encoder} | added, renamed(tensors, _TENSOR_KEYS)


def _timm(encoder: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[Blueprint, dict[str, Tensor]]:
    """The mean of every stage, or else the pooled output."""
    config = encoder["config"]
    eps = {"*": 1e-3} if config["network"] == "fbnetc_100" else {}  # it was fitted with this, which was not saved
    blueprint = Blueprint(architecture=config["network"], eps=eps, mean=config["mean"], std=config["std"])
    if config["stages"]:
        blueprint = Format1Blueprint(**asdict(blueprint), readout="format 1 stages")
    return blueprint, tensors


def _dinov2(encoder: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[Blueprint, dict[str, Tensor]]:
    """The file holds the network of transformers."""
    config, prefix = encoder["config"], "encoder.network"
    weights, frame = tensors_under(prefix, tensors), Frame(**encoder["frame"])
    blueprint, weights = to_timm(config["network"], weights, frame, config["mean"], config["std"])
    others = {key: tensor for key, tensor in tensors.items() if not key.startswith(prefix)}
    blueprint = Format1Blueprint(**asdict(blueprint), readout="format 1 tokens")
    return blueprint, others | {f"{prefix}.{key}": x for key, x in weights.items()}
