"""Any of timm's pretrained networks as an encoder, with a blueprint that builds the same network again."""

import json
from dataclasses import replace
from typing import Any

import torch

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.pixels import Frame
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hub import announce_download, cached
from pyroset.encoders.pretrained import Blueprint, Pretrained
from pyroset.encoders.probing import patch_size

_STRIDE = 32  # of most convolutional networks
_SET_HERE = ("num_classes", "pretrained", "checkpoint_path")
_WEIGHT_FILES = ("model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin")


def fetch_timm(name: str, model: str, shape: TypicalShape, size: int | None) -> Pretrained:
    _announce_download(model)
    network, arguments = _create(model), _saved_arguments(model)
    frame = _frame_for(network, shape, size)
    if not _takes(network, frame):  # its input has one size, so the picture is stretched to that
        _, height, width = _input_size(network)
        frame = replace(frame, height=height, width=width)
        if size:
            frame = _frame_for(network, shape._replace(aspect=1), size)
            network, arguments = _resized(model, frame.height), arguments | {"img_size": frame.height}
    config = network.pretrained_cfg
    # Some architectures read their input size from the configuration of the weights.
    overlay = {key: config[key] for key in ("input_size", "fixed_input_size") if key in config}
    blueprint = Blueprint(
        architecture=config["architecture"],
        arguments=json.loads(json.dumps(arguments | {"pretrained_cfg_overlay": overlay})),
        eps={path: module.eps for path, module in network.named_modules() if type(getattr(module, "eps", 0)) is float},
        mean=list(config["mean"]),
        std=list(config["std"]),
        view_names=["output"],
    )
    return Pretrained(name, frame, _with_layers(blueprint, network, frame), network, _revision(config))


def _create(model: str, **arguments: Any) -> Any:
    import timm

    return timm.create_model(model, pretrained=True, num_classes=0, **arguments).eval()


def _announce_download(model: str) -> None:
    from timm.models import get_pretrained_cfg_value, is_model, parse_model_name

    source, place = parse_model_name(model)
    if source is None and is_model(place):
        source, place = "hf-hub", get_pretrained_cfg_value(place, "hf_hub_id")
    if source == "hf-hub" and place:
        name, _, revision = place.partition("@")
        announce_download(name, _WEIGHT_FILES[0], revision or None)


def _revision(config: dict[str, Any]) -> str | None:
    """timm does not tell which commit it read, but has just left it in the cache, which has a folder for each."""
    if config.get("source") == "local-dir" or not config.get("hf_hub_id"):
        return None
    name, _, revision = config["hf_hub_id"].partition("@")
    paths = (cached(name, file, revision or None) for file in _WEIGHT_FILES)
    return next((path.parent.name for path in paths if path), None)


def _resized(model: str, side: int) -> Any:
    try:
        return _create(model, img_size=side)
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise PyrosetError(f"{model} cannot take {side} pixels ({first_line(error)}); leave encoder.size out") from None


def _saved_arguments(model: str) -> dict[str, Any]:
    """The `model_args` of a network that was saved in a folder or on the Hub."""
    from timm.models import _hub, parse_model_name

    source, place = parse_model_name(model)
    if source is None:
        return {}
    read_config = _hub.load_model_config_from_path if source == "local-dir" else _hub.load_model_config_from_hf
    return {key: value for key, value in read_config(place)[2].items() if key not in _SET_HERE}


def _input_size(network: Any) -> tuple[int, int, int]:
    channels, *sides = network.pretrained_cfg["input_size"]
    return channels, *(getattr(getattr(network, "patch_embed", None), "img_size", None) or sides)


def _frame_for(network: Any, shape: TypicalShape, size: int | None) -> Frame:
    channels, height, width = _input_size(network)
    step = patch_size(network) or _STRIDE
    side = size or round((height * width) ** 0.5)
    return shape.frame_like_square(side, step, channels, network.pretrained_cfg["interpolation"])


def _noise(frame: Frame) -> torch.Tensor:
    return torch.randn(1, frame.channels, frame.height, frame.width)


@torch.no_grad()
def _takes(network: Any, frame: Frame) -> bool:
    if network.pretrained_cfg.get("fixed_input_size") and (frame.height, frame.width) != _input_size(network)[1:]:
        return False
    try:
        network(_noise(frame))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


@torch.no_grad()
def _with_layers(blueprint: Blueprint, network: Any, frame: Frame) -> Blueprint:
    """By what the network does, since no attribute tells its family. One that shows no layers gives its output."""
    images = _noise(frame)
    try:
        last, maps = network.forward_intermediates(images, norm=True)
        torch.testing.assert_close(network.forward_head(last), network(images), rtol=1e-3, atol=1e-4)
    except (AttributeError, AssertionError, RuntimeError, TypeError, ValueError):
        return blueprint
    if len(maps) < 2 or any(x.dim() != 4 for x in maps):
        return blueprint
    sizes = [tuple(x.shape[2:]) for x in maps]
    return blueprint.reading_blocks(len(maps), "output") if len(set(sizes)) == 1 else blueprint.reading_stages(sizes)
