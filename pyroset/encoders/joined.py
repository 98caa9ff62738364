"""Several encoders side by side: pretrained networks, and the colour that they have learnt to ignore."""

from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError
from pyroset.encoders.base import Encoded, Encoder
from pyroset.encoders.colour import Colour


class Joined(Encoder):
    """It has the views of all its `parts`, in the largest of their frames, and the patches of the first."""

    is_expensive = tolerates_bfloat16 = True

    def __init__(self, name: str, networks: list[Encoder], *, has_colour: bool) -> None:
        frames = [network.frame for network in networks if network.frame]
        frame = max(frames, key=lambda x: (x.channels, x.height * x.width))
        super().__init__(name, frame, {}, max(Colour.floats_per_image, *(x.floats_per_image for x in networks)))
        self.parts: Any = nn.ModuleList(networks)
        self.colour = Colour() if has_colour and frame.channels == 3 else None
        for network in networks:
            of_network = f" of {PureWindowsPath(network.name.partition(':')[2]).name}" * (len(networks) > 1)
            self.views |= {view + of_network: width for view, width in network.views.items()}
        if self.width < sum(network.width for network in networks):
            raise PyrosetError(f"two of the networks in {name} have the same name; give each once")
        self.views |= {"colour": Colour.width} if self.colour else {}
        self.revision = "+".join(x.revision or "" for x in networks) if any(x.revision for x in networks) else None

    @cached_property
    def cache_key(self) -> object:
        return [part.cache_key for part in self.parts], self.colour is not None

    def forward(self, pixels: Tensor) -> Tensor:
        return self._with_the_others(self.parts[0](self._resized(pixels, self.parts[0])), pixels)

    def with_patches(self, pixels: Tensor) -> Encoded:
        features, patches = self.parts[0].with_patches(self._resized(pixels, self.parts[0]))
        return Encoded(self._with_the_others(features, pixels), patches)

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"parts": [part.spec() for part in self.parts], "has_colour": self.colour is not None}

    def _with_the_others(self, first: Tensor, pixels: Tensor) -> Tensor:
        others = [part(self._resized(pixels, part)) for part in list(self.parts)[1:]]
        return torch.cat([first, *others, *([self.colour(pixels)] if self.colour else [])], 1)

    def _resized(self, pixels: Tensor, part: Any) -> Tensor:
        """By a matrix product along each axis, since ONNX Runtime's own resizing differs from torch's."""
        if part.frame.shape == pixels.shape[1:]:
            return pixels
        resized = pixels.float()
        for old, new in reversed(list(zip(pixels.shape[1:], part.frame.shape, strict=True))):
            resized = torch.einsum("nabo,io->niab", resized, _resampling(old, new, pixels.device))
        return resized


def _resampling(old: int, new: int, device: torch.device) -> Tensor:
    """[new, old] A linear filter, which is widened to shrink."""
    scale = old / new
    offsets = (torch.arange(new, device=device)[:, None] + 0.5) * scale - (torch.arange(old, device=device) + 0.5)
    return F.normalize((1 - offsets.abs() / max(1, scale)).relu(), p=1)
