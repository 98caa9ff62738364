"""DINOv2 networks as transformers saves them, turned into timm's vision transformer.

transformers renames these tensors between its versions, so a model that held its network would not load everywhere.
"""

import json
import re
from typing import Any

import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.data.pixels import Frame
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hub import Repository
from pyroset.encoders.pretrained import Blueprint, Pretrained

_KINDS = ("dinov2", "dinov2_with_registers")
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_TIMM_KEYS = {  # applied in turn, to the names of either generation of transformers
    r"^dinov2(_with_registers)?\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.": "",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"attention\.(output\.dense|o_proj)": "attn.proj",
    r"attention\.(?:attention\.)?([qkv])\w+": r"attn.\1",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"weights_in": "fc1",
    r"weights_out|down_proj": "fc2",
}
_FUSED = {"attn.q": ("attn.qkv", "attn.k", "attn.v"), "mlp.gate_proj": ("mlp.fc1", "mlp.up_proj")}


def fetch_dinov2(name: str, model: str, shape: TypicalShape, size: int | None) -> Pretrained:
    repository = Repository.of(model)
    config = json.loads(repository.fetch("config.json").read_bytes())
    if (kind := config.get("model_type")) not in _KINDS:
        raise PyrosetError(f"hf: encoders must be DINOv2 networks, and {model} is {kind}; try timm:NAME")
    processor = json.loads(repository.fetch("preprocessor_config.json").read_bytes())
    own_size = processor.get("crop_size") or 224
    frame = shape.frame_like_square(
        size or (own_size["height"] if isinstance(own_size, dict) else own_size), config["patch_size"]
    )
    blueprint, tensors = to_timm(config, repository.weights(), frame, processor["image_mean"], processor["image_std"])
    blueprint = blueprint.reading_blocks(config["num_hidden_layers"], "class token")
    network = blueprint.build()
    network.load_state_dict(tensors)
    return Pretrained(name, frame, blueprint, network, repository.revision)


def to_timm(
    config: dict[str, Any], tensors: dict[str, Tensor], frame: Frame, mean: list[float], std: list[float]
) -> tuple[Blueprint, dict[str, Tensor]]:
    """The same function of images in `frame`. `config` and `tensors` are as transformers has them."""
    from timm.layers import resample_abs_pos_embed

    for old, new in _TIMM_KEYS.items():
        tensors = {re.sub(old, new, key): tensor.float() for key, tensor in tensors.items()}
    tensors = _fused({key: x for key, x in tensors.items() if not key.startswith(("mask_token", "classifier."))})
    has_registers, is_gated = "reg_token" in tensors, config["use_swiglu_ffn"]
    if has_registers and not tensors["reg_token"].numel():
        del tensors["reg_token"]
    positions, patch = tensors.pop("position_embeddings"), config["patch_size"]
    tensors["cls_token"] = tensors["cls_token"] + positions[:, :1]
    grid = [frame.height // patch, frame.width // patch]
    tensors["pos_embed"] = resample_abs_pos_embed(positions[:, 1:], grid, num_prefix_tokens=0, antialias=has_registers)
    arguments = {
        "img_size": [frame.height, frame.width],
        "patch_size": patch,
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": (len(tensors["blocks.0.mlp.fc1.weight"]) + 0.5) / config["hidden_size"],  # timm rounds down
        "qkv_bias": config["qkv_bias"],
        "act_layer": "silu" if is_gated else _ACTIVATIONS.get(config["hidden_act"], config["hidden_act"]),
        "reg_tokens": config.get("num_register_tokens", 0) if has_registers else 0,
        "no_embed_class": True,
        "weight_init": "skip",
    }
    architecture = "vit_giant_patch14_dinov2" if is_gated else "vit_small_patch14_dinov2"  # they differ in the MLP
    eps = {"*": config["layer_norm_eps"]}
    return Blueprint(architecture=architecture, arguments=arguments, eps=eps, mean=mean, std=std), tensors


def _fused(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm makes one product of the query, key and value, and one of a gated MLP's two inputs."""
    for first, (fused, *others) in _FUSED.items():
        for key in [key for key in tensors if f".{first}." in key]:
            parts = [tensors.pop(key.replace(first, part)) for part in (first, *others)]
            tensors[key.replace(first, fused)] = torch.cat(parts)
    return tensors
