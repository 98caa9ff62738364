"""Frozen networks from timm and transformers, with their own preprocessing."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.pixels import Frame
from pyroset.encoders.base import Encoder, as_float
from pyroset.encoders.cache import cached_features

_DINOV2 = ("dinov2", "dinov2_with_registers")
_LIVE_ACTIVATIONS = 3  # a layer's input and output, and a skip connection


class Pretrained(Encoder, ABC):
    """`config` holds what builds the network again with no download, and the pixels' `mean` and `std`."""

    is_expensive = True
    library: ClassVar[str]

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, frame: Frame, network: nn.Module, config: dict[str, Any]) -> None:
        super().__init__(name, frame, width=0, floats_per_image=0)
        self.network: Any = network.float().to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.config = config
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key], dtype=torch.float32).view(-1, 1, 1), persistent=False)
        self.width, self.floats_per_image = self._measure(frame)

    @classmethod
    def download(cls, name: str) -> Self:
        try:
            return cls(name, *cls._download(name.partition(":")[2]))
        except PyrosetError:
            raise
        except Exception as error:  # the hubs' clients raise many unrelated types
            raise PyrosetError(
                f"cannot get the encoder {name} ({first_line(error)}); check the name and the network, copy a "
                "Hugging Face cache to this machine, or use --encoder autoencoder, which needs no download"
            ) from error

    @classmethod
    def rebuild(cls, name: str, frame: Frame, config: dict[str, Any]) -> Self:
        """With random weights, and no download."""
        return cls(name, frame, cls._build(config), config)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._features((as_float(pixels) - self.mean) / self.std)

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"config": self.config}

    def encode_cached(self, values: Tensor) -> Tensor:
        return cached_features((self._weights_hash, version(self.library), self.spec()), values, self.encode)

    @staticmethod
    @abstractmethod
    def _download(model: str) -> tuple[Frame, nn.Module, dict[str, Any]]: ...

    @staticmethod
    @abstractmethod
    def _build(config: dict[str, Any]) -> nn.Module: ...

    @abstractmethod
    def _features(self, images: Tensor) -> Tensor:
        """Normalised images [N, C, H, W] to features [N, width]."""

    @cached_property
    def _weights_hash(self) -> str:
        content = hashlib.sha256()
        for tensor in self.state_dict().values():
            content.update(tensor.cpu().numpy().tobytes())
        return content.hexdigest()

    @torch.no_grad()
    def _measure(self, frame: Frame) -> tuple[int, int]:
        """The number of features and the floats that an image keeps alive, from one pass over a black image."""
        sizes = [frame.height * frame.width * frame.channels]

        def record(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):
                sizes.append(output.numel())

        hooks = [module.register_forward_hook(record) for module in self.network.modules()]
        width = self(torch.zeros(1, *frame.shape, dtype=torch.uint8)).shape[1]
        for hook in hooks:
            hook.remove()
        return width, _LIVE_ACTIVATIONS * max(sizes)


class Timm(Pretrained):
    """A convolutional network gives the spatial mean of every stage, and any other its pooled output."""

    library = "timm"

    def _features(self, images: Tensor) -> Tensor:
        if not self.config["stages"]:
            return self.network(images)
        # Early stages keep the colour and texture that the last has learnt to ignore, and unknowns differ in.
        stages = self.network.forward_intermediates(images, intermediates_only=True)
        return torch.cat([stage.mean((2, 3)) for stage in stages], 1)

    @staticmethod
    def _download(model: str) -> tuple[Frame, nn.Module, dict[str, Any]]:
        import timm

        network = timm.create_model(model, pretrained=True, num_classes=0)
        settings = timm.data.resolve_model_data_config(network)
        channels, height, width = settings["input_size"]
        short_side = int(min(height, width) / settings["crop_pct"])
        convolutional = hasattr(network, "forward_intermediates") and not hasattr(network, "patch_embed")
        config = {"network": network.pretrained_cfg["architecture"], "stages": convolutional}
        config |= {key: list(settings[key]) for key in ("mean", "std")}
        return Frame(height, width, channels, short_side, settings["interpolation"]), network, config

    @staticmethod
    def _build(config: dict[str, Any]) -> nn.Module:
        import timm

        if config["network"] not in timm.list_models():  # anything else could name a place to download from
            raise ValueError(f"timm has no network {config['network']!r}")
        return timm.create_model(config["network"], num_classes=0)


class Dinov2(Pretrained):
    """The class token, then the mean of the other tokens."""

    library = "transformers"

    def _features(self, images: Tensor) -> Tensor:
        tokens = self.network(pixel_values=images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    @staticmethod
    def _download(model: str) -> tuple[Frame, nn.Module, dict[str, Any]]:
        transformers = _import_transformers()
        if (kind := transformers.AutoConfig.from_pretrained(model).model_type) not in _DINOV2:
            raise PyrosetError(f"hf: encoders must be DINOv2 networks, and {model} is {kind}; try timm:NAME")
        network = transformers.AutoModel.from_pretrained(model, use_safetensors=True, dtype=torch.float32)
        processor = transformers.AutoImageProcessor.from_pretrained(model)
        frame = Frame(processor.crop_size["height"], processor.crop_size["width"], 3, processor.size["shortest_edge"])
        settings = {key: value for key, value in network.config.to_diff_dict().items() if not key.startswith("_")}
        config = {"network": settings, "mean": list(processor.image_mean), "std": list(processor.image_std)}
        return frame, network, config

    @staticmethod
    def _build(config: dict[str, Any]) -> nn.Module:
        transformers, settings = _import_transformers(), dict(config["network"])
        if (kind := settings.pop("model_type")) not in _DINOV2:
            raise ValueError(f"{kind!r} is not a DINOv2 network")
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))


def _import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise PyrosetError('hf: encoders need transformers; install the extra with pip install ".[hf]"') from None
    return transformers
