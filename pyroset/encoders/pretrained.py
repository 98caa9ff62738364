"""Frozen networks from timm and transformers, with their own preprocessing."""

import hashlib
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.pictures import Frame
from pyroset.encoders.base import Encoder, as_float
from pyroset.encoders.cache import cached_features

_DINOV2 = ("dinov2", "dinov2_with_registers")


class Pretrained(Encoder):
    """`config` is what builds the network again with no download, then the pixels' mean and deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, frame: Frame, network: nn.Module, config: dict[str, Any]) -> None:
        super().__init__(name, frame, 0, 12 * frame.height * frame.width)
        self.network, self.config = network.to(memory_format=torch.channels_last).eval(), config  # type: ignore[call-overload]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key]).view(-1, 1, 1), persistent=False)
        self.width = self.encode(torch.zeros(1, *frame.shape, dtype=torch.uint8)).shape[1]

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = (as_float(pixels) - self.mean) / self.std
        network: Any = self.network
        if self.name.startswith("hf:"):
            tokens = network(pixel_values=images).last_hidden_state
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        if not self.config["stages"]:
            return network(images)
        # Early stages keep the colour and texture that the last has learnt to ignore, and unknowns differ in.
        return torch.cat(
            [stage.mean((2, 3)) for stage in network.forward_intermediates(images, intermediates_only=True)],
            1,
        )

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"config": self.config}

    @cached_property
    def _fingerprint(self) -> bytes:
        content = hashlib.sha256(repr((self.name, self.config)).encode())
        for tensor in self.state_dict().values():
            content.update(tensor.cpu().numpy().tobytes())
        return content.digest()

    def encode_for_training(self, values: Tensor) -> Tensor:
        return cached_features(self._fingerprint, values, self.encode)

    @classmethod
    def download(cls, name: str) -> Self:
        source, _, model = name.partition(":")
        try:
            return cls(name, *(_from_timm if source == "timm" else _from_transformers)(model))
        except PyrosetError:
            raise
        except Exception as error:  # the hubs' clients raise many unrelated types
            raise PyrosetError(
                f"cannot get the encoder {name} ({first_line(error)}); check the name and the network, copy a "
                "Hugging Face cache to this machine, or use --encoder autoencoder, which needs no download"
            ) from error

    @classmethod
    def rebuild(cls, name: str, frame: Frame, config: dict[str, Any]) -> Self:
        if name.startswith("hf:"):
            transformers, settings = _transformers(), dict(config["network"])
            if (kind := settings.pop("model_type")) not in _DINOV2:
                raise ValueError(f"{kind!r} is not a DINOv2 network")
            return cls(
                name,
                frame,
                transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings)),
                config,
            )
        import timm

        if config["network"] not in timm.list_models():  # anything else could name a place to download from
            raise ValueError(f"timm has no network {config['network']!r}")
        return cls(name, frame, timm.create_model(config["network"], num_classes=0), config)


def _from_timm(model: str) -> tuple[Frame, nn.Module, dict[str, Any]]:
    import timm

    network = timm.create_model(model, pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(network)
    channels, height, width = settings["input_size"]
    frame = Frame(height, width, channels, int(min(height, width) / settings["crop_pct"]), settings["interpolation"])
    convolutional = hasattr(network, "forward_intermediates") and not hasattr(network, "patch_embed")
    config = {"network": network.pretrained_cfg["architecture"], "stages": convolutional}
    return frame, network, config | {key: list(settings[key]) for key in ("mean", "std")}


def _from_transformers(model: str) -> tuple[Frame, nn.Module, dict[str, Any]]:
    transformers = _transformers()
    if (kind := transformers.AutoConfig.from_pretrained(model).model_type) not in _DINOV2:
        raise PyrosetError(f"hf: encoders must be DINOv2 networks, and {model} is {kind}; try timm:NAME")
    network = transformers.AutoModel.from_pretrained(model, use_safetensors=True, dtype=torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(model)
    frame = Frame(processor.crop_size["height"], processor.crop_size["width"], 3, processor.size["shortest_edge"])
    settings = {key: value for key, value in network.config.to_diff_dict().items() if not key.startswith("_")}
    return (
        frame,
        network,
        {"network": settings, "mean": list(processor.image_mean), "std": list(processor.image_std)},
    )


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise PyrosetError('hf: encoders need transformers; install the extra with pip install ".[hf]"') from None
    return transformers
