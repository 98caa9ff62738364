"""DINOv2 and SigLIP as transformers saves them, turned into timm's vision transformer.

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

_DINOV2, _SIGLIP = ("dinov2", "dinov2_with_registers"), ("siglip", "siglip_vision_model")
SIGLIP_DEFAULTS = {  # which its configuration leaves out
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_UNUSED = ("mask_token", "classifier.", "text_model.", "logit_")
_TIMM_KEYS = {  # applied in turn, to the names of either generation of transformers
    r"^(dinov2(_with_registers)?|vision_model)\.": "",
    r"^embeddings\.patch_embedding(s\.projection)?": "patch_embed.proj",
    r"^embeddings\.position_embedding(s|\.weight)": "pos_embed",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.": "",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.(attention\.(out_)?)?": "attn_pool.",
    r"(post_)?layer_?norm": "norm",
    r"^encoder\.layers?": "blocks",
    r"(attention|self_attn)\.(output\.dense|o_proj|out_proj)": "attn.proj",
    r"(?:attention|self_attn)\.(?:attention\.)?([qkv])\w+": r"attn.\1",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"weights_in": "fc1",
    r"weights_out|down_proj": "fc2",
}
_FUSED = {"attn.q": ("attn.qkv", "attn.k", "attn.v"), "mlp.gate_proj": ("mlp.fc1", "mlp.up_proj")}


def fetch_hf(name: str, model: str, shape: TypicalShape, size: int | None) -> Pretrained:
    repository = Repository.of(model)
    config = json.loads(repository.fetch("config.json").read_bytes())
    if (kind := config.get("model_type")) not in (*_DINOV2, *_SIGLIP):
        raise PyrosetError(f"hf: encoders must be DINOv2 or SigLIP networks, and {model} is {kind}; try timm:NAME")
    processor = json.loads(repository.fetch("preprocessor_config.json").read_bytes())
    own_size = processor.get("crop_size") or 224
    if kind in _SIGLIP:  # it was trained on pictures that were stretched to a square
        config, shape = SIGLIP_DEFAULTS | config.get("vision_config", config), shape._replace(aspect=1)
        own_size = config["image_size"]
    frame = shape.frame_like_square(
        size or (own_size["height"] if isinstance(own_size, dict) else own_size), config["patch_size"]
    )
    blueprint, tensors = to_timm(config, repository.weights(), frame, processor["image_mean"], processor["image_std"])
    blueprint = blueprint.reading_blocks(config["num_hidden_layers"], "output" if kind in _SIGLIP else "class token")
    network = blueprint.build()
    network.load_state_dict(tensors)
    return Pretrained(name, frame, blueprint, network, repository.revision)


def to_timm(
    config: dict[str, Any], tensors: dict[str, Tensor], frame: Frame, mean: list[float], std: list[float]
) -> tuple[Blueprint, dict[str, Tensor]]:
    """The same function of images in `frame`. `config` and `tensors` are as transformers has them."""
    from timm.layers import resample_abs_pos_embed

    tensors, patch = with_timm_keys(tensors), config["patch_size"]
    arguments = {
        "img_size": [frame.height, frame.width],
        "patch_size": patch,
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        **block_arguments(config, tensors),
        "weight_init": "skip",
    }
    is_smoothed = "reg_token" in tensors
    architecture = (_as_dinov2 if "cls_token" in tensors else _as_siglip)(config, tensors, arguments)
    grid = [frame.height // patch, frame.width // patch]
    tensors["pos_embed"] = resample_abs_pos_embed(tensors["pos_embed"], grid, None, 0, antialias=is_smoothed)
    eps = {"*": config["layer_norm_eps"]}
    return Blueprint(architecture=architecture, arguments=arguments, eps=eps, mean=mean, std=std), tensors


def block_arguments(config: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": (len(tensors["blocks.0.mlp.fc1.weight"]) + 0.5) / config["hidden_size"],  # timm rounds down
        "act_layer": _ACTIVATIONS.get(config["hidden_act"], config["hidden_act"]),
    }


def _as_dinov2(config: dict[str, Any], tensors: dict[str, Tensor], arguments: dict[str, Any]) -> str:
    """The architecture's name. It changes the `tensors` and `arguments` to suit, as the next does."""
    n_registers = tensors["reg_token"].shape[1] if "reg_token" in tensors else 0
    if not n_registers:
        tensors.pop("reg_token", None)
    tensors["cls_token"] = tensors["cls_token"] + tensors["pos_embed"][:, :1]
    tensors["pos_embed"] = tensors["pos_embed"][:, 1:]
    arguments |= {"qkv_bias": config["qkv_bias"], "reg_tokens": n_registers, "no_embed_class": True}
    if config["use_swiglu_ffn"]:
        arguments["act_layer"] = "silu"
    return "vit_giant_patch14_dinov2" if config["use_swiglu_ffn"] else "vit_small_patch14_dinov2"


def _as_siglip(config: dict[str, Any], tensors: dict[str, Tensor], arguments: dict[str, Any]) -> str:
    """It has no class token. One learnt query pools the patches."""
    tensors["pos_embed"], width = tensors["pos_embed"][None], config["hidden_size"]
    for kind in ("weight", "bias"):
        joined = tensors.pop(f"attn_pool.in_proj_{kind}")
        tensors[f"attn_pool.q.{kind}"], tensors[f"attn_pool.kv.{kind}"] = joined[:width], joined[width:]
    return "vit_base_patch16_siglip_224"


def with_timm_keys(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm also makes one product of the query, key and value, and one of a gated MLP's two inputs."""
    for old, new in _TIMM_KEYS.items():
        tensors = {re.sub(old, new, key): tensor for key, tensor in tensors.items()}
    tensors = {key: x.float() for key, x in tensors.items() if not key.startswith(_UNUSED)}
    for first, (fused, *others) in _FUSED.items():
        for key in [key for key in tensors if f".{first}." in key]:
            parts = [tensors.pop(key.replace(first, part)) for part in (first, *others)]
            tensors[key.replace(first, fused)] = torch.cat(parts)
    return tensors
