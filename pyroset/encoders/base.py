"""What every encoder is, and the one that passes ready-made features through."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.base.devices import reproducible, rows_per_chunk
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress
from pyroset.data.images import Images
from pyroset.data.pictures import Frame


class Encoder(nn.Module):
    """Pixels [N, H, W, C], uint8 and in `frame`, to features [N, width]. Rows never affect each other."""

    anchor: Tensor

    def __init__(self, name: str, frame: Frame | None, width: int, floats_per_row: int) -> None:
        super().__init__()
        self.name, self.frame, self.width, self.floats_per_row = name, frame, width, floats_per_row
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def rows(self) -> int:
        return rows_per_chunk(self.device, self.floats_per_row)

    def spec(self) -> dict[str, Any]:
        """All that `rebuild` needs besides the tensors."""
        return {"name": self.name, "frame": self.frame and asdict(self.frame), "width": self.width}

    def on_device(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)

    @torch.no_grad()
    def encode(self, values: Tensor) -> Tensor:
        """`forward`, in chunks that suit the device."""
        with reproducible(self.device):
            chunks = [self(chunk) for chunk in values.split(self.rows)]
        return chunks[0] if len(chunks) == 1 else torch.cat(chunks)

    def encode_for_training(self, values: Tensor) -> Tensor:
        """`encode`, from a cache if the encoder is slow enough to keep one."""
        return self.encode(values)

    def features(self, images: Images) -> Tensor:
        """All at once, so for small sets."""
        chunks = progress(list(images.chunks(256)), "encoding")
        parts = [self.encode_for_training(self.on_device(chunk.read(self.frame))) for chunk in chunks]
        return torch.cat(parts) if parts else torch.empty(0, self.width, device=self.device)


class Identity(Encoder):
    def __init__(self, width: int) -> None:
        super().__init__("none", None, width, width)

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[1] != self.width:
            raise PyrosetError(f"the model takes {self.width} features a row; got {features.shape[1]}")
        return features


def as_float(pixels: Tensor) -> Tensor:
    """[N, C, H, W] in 0..1, laid out channels-last, which is the fast layout for convolutions."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last).div_(255)


def as_pixels(images: Tensor) -> Tensor:
    return images.mul(255).round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
