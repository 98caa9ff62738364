"""Frozen networks that timm builds, and the views that they give in one pass.

The last layer tells objects apart. Earlier ones keep the colour and texture that it has learnt to ignore.
"""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial, reduce
from importlib.metadata import version
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.data.pixels import Frame
from pyroset.encoders.base import Encoded, Encoder, as_float
from pyroset.encoders.probing import measure, probe_pixels


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """All that builds a network again with no download, and says what to read from it. It is saved as JSON.

    The views are the pooled output, and then the spatial mean or standard deviation of some earlier layers.
    """

    architecture: str
    arguments: dict[str, Any] = field(default_factory=dict)
    eps: dict[str, float] = field(default_factory=dict)
    """Of normalisation layers, by a pattern of their names. timm changes some only as it loads their weights."""
    mean: list[float]
    std: list[float]

    mean_layers: list[int] = field(default_factory=list)
    """As timm's `forward_intermediates` counts them."""
    spread_layers: list[int] = field(default_factory=list)
    patch_layers: list[int] = field(default_factory=list)
    view_names: list[str] = field(default_factory=lambda: ["features"])

    def reading_blocks(self, n_blocks: int, output: str) -> Self:
        """For a network whose blocks all work at one resolution, as a vision transformer's do."""

        at_depths = partial(_at_depths, n_blocks)
        means, spreads, patches = at_depths(1 / 2, 3 / 4), at_depths(1 / 4), at_depths(1 / 3, 1 / 2, 2 / 3, 5 / 6)
        names = [output, *(f"block {x + 1} mean" for x in means), *(f"block {x + 1} spread" for x in spreads)]
        return replace(self, mean_layers=means, spread_layers=spreads, patch_layers=patches, view_names=names)

    def reading_stages(self, sizes: list[tuple[int, ...]]) -> Self:
        """For a network whose maps shrink, to these `sizes`: the end of each stage before the last."""
        layers = [layer for layer in range(len(sizes) - 1) if sizes[layer] != sizes[layer + 1]]
        names = ["output", *(f"stage {layer} mean" for layer in layers)]
        return replace(self, mean_layers=layers, patch_layers=layers[-2:], view_names=names)

    def build(self) -> nn.Module:
        """With random weights. timm's `create_model` would take arguments that name a file or a place to download."""
        import timm

        if self.architecture not in timm.list_models():
            raise ValueError(f"timm has no network {self.architecture!r}")
        network = timm.models.model_entrypoint(self.architecture)(pretrained=False, num_classes=0, **self.arguments)
        for name, module in network.named_modules():
            for pattern, eps in self.eps.items():
                if hasattr(module, "eps") and fnmatchcase(name, pattern):
                    module.eps = eps
        return network

    def read(self, network: Any, images: Tensor, map_layers: list[int]) -> tuple[list[Tensor], list[Tensor]]:
        """Each view [N, width] of normalised `images`, and the feature maps [N, C, h, w] of `map_layers`."""
        if not (layers := sorted({*self.mean_layers, *self.spread_layers, *map_layers})):
            return [network(images).float()], []
        last, outputs = _with_maps(network, images, layers)
        maps = {layer: output.float() for layer, output in zip(layers, outputs, strict=True)}
        means = [maps[layer].mean((2, 3)) for layer in self.mean_layers]
        spreads = [_spread(maps[layer]) for layer in self.spread_layers]
        return [network.forward_head(last).float(), *means, *spreads], [maps[layer] for layer in map_layers]

    def spare_unread_tokens(self, network: Any) -> None:
        """Where only the class token of a transformer's last block is read, its projection and MLP run on that alone.

        Their result is broadcast onto the other tokens, which are then wrong. It saves 5% of DINOv2-small's time.
        """
        from timm.models.vision_transformer import Block, VisionTransformer

        if type(network) is not VisionTransformer or network.global_pool != "token":
            return
        read = {*self.mean_layers, *self.spread_layers, *self.patch_layers}
        if type(last := network.blocks[-1]) is Block and len(network.blocks) - 1 not in read:
            for module in (last.attn.proj, last.norm2):
                module.register_forward_pre_hook(_class_token)


class Pretrained(Encoder):
    is_expensive = tolerates_bfloat16 = True

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, frame: Frame, blueprint: Blueprint, network: nn.Module, revision: str | None = None
    ) -> None:
        super().__init__(name, frame)
        self.network: Any = network.float().to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.blueprint, self.revision = blueprint, revision
        blueprint.spare_unread_tokens(self.network)
        for key, values in (("mean", blueprint.mean), ("std", blueprint.std)):
            self.register_buffer(key, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False)
        (views, _), self.floats_per_image = measure(self.network, lambda pixels: self._pass(pixels, []), frame)
        self.views = {name: view.shape[1] for name, view in zip(blueprint.view_names, views, strict=True)}

    @cached_property
    def cache_key(self) -> object:
        weights = hashlib.sha256()
        for tensor in self.state_dict().values():
            weights.update(tensor.cpu().numpy().tobytes())
        return weights.hexdigest(), version("timm"), self.spec()

    @torch.no_grad()
    def for_flaws(self) -> Self:
        """With patches from the last block too, which shows a flaw best, and is otherwise not run on them."""
        if not self.blueprint.spread_layers:  # it has no blocks
            return self
        assert self.frame is not None
        images = as_float(probe_pixels(self.frame)[:1]).to(self.device)
        n_blocks = len(self.network.forward_intermediates(images, intermediates_only=True))
        blueprint = replace(self.blueprint, patch_layers=_at_depths(n_blocks, 1 / 3, 2 / 3, 1))
        (network := blueprint.build()).load_state_dict(self.network.state_dict())
        return type(self)(self.name, self.frame, blueprint, network, self.revision)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat(self._pass(pixels, [])[0], 1)

    def with_patches(self, pixels: Tensor) -> Encoded:
        if not self.blueprint.patch_layers:
            return super().with_patches(pixels)
        views, maps = self._pass(pixels, self.blueprint.patch_layers)
        return Encoded(torch.cat(views, 1), _as_patches(maps))

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"blueprint": asdict(self.blueprint), "revision": self.revision}

    def _pass(self, pixels: Tensor, map_layers: list[int]) -> tuple[list[Tensor], list[Tensor]]:
        return self.blueprint.read(self.network, (as_float(pixels) - self.mean) / self.std, map_layers)


def _at_depths(n_blocks: int, *depths: float) -> list[int]:
    return sorted({max(round(depth * n_blocks), 1) - 1 for depth in depths})


def _with_maps(network: Any, images: Tensor, layers: list[int]) -> tuple[Tensor, list[Tensor]]:
    """A plain transformer's maps stay channels-last, which spares timm's slow copies."""
    from timm.models.vision_transformer import VisionTransformer

    if type(network) is not VisionTransformer:
        return network.forward_intermediates(images, indices=layers, norm=True)
    last, tokens = network.forward_intermediates(images, indices=layers, norm=True, output_fmt="NLC")
    grid = network.patch_embed.dynamic_feat_size(images.shape[2:])
    return last, [x.unflatten(1, grid).permute(0, 3, 1, 2) for x in tokens]


def _spread(maps: Tensor) -> Tensor:
    """The standard deviation over the places. torch's own is eight times slower."""
    return (maps - maps.mean((2, 3), keepdim=True)).square().mean((2, 3)).sqrt()


def _class_token(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]


def _as_patches(maps: list[Tensor]) -> Tensor:
    """[N, h, w, P] at the finest map's size. Each layer counts alike: its unit vectors are averaged or joined."""
    size = maps[0].shape[2:]
    resized = (x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear") for x in maps)
    units = [F.normalize(x.permute(0, 2, 3, 1), dim=3) for x in resized]
    return reduce(torch.add, units) / len(units) if len({x.shape[3] for x in units}) == 1 else torch.cat(units, 3)
