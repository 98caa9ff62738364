"""Pretrained encoders as format 1 read them. Such a model keeps its readout when it is saved in a later format."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from pyroset.encoders import rebuilding
from pyroset.encoders.pretrained import Blueprint


@dataclass(frozen=True, kw_only=True)
class Format1Blueprint(Blueprint):
    """One view: the mean of every stage, or the class token and the mean of the other tokens."""

    readout: Literal["format 1 stages", "format 1 tokens"]

    def read(self, network: Any, images: Tensor, map_layers: list[int]) -> tuple[list[Tensor], list[Tensor]]:
        if self.readout == "format 1 stages":
            stages = network.forward_intermediates(images, intermediates_only=True)
            return [torch.cat([stage.float().mean((2, 3)) for stage in stages], 1)], []
        tokens = network.forward_features(images).float()
        return [torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)], []

    def spare_unread_tokens(self, network: Any) -> None:
        """Every token is read."""


def _blueprint(readout: Any = "views", **fields: Any) -> Blueprint:
    """Format 2 gave every blueprint a `readout`."""
    return Blueprint(**fields) if readout == "views" else Format1Blueprint(readout=readout, **fields)


rebuild = partial(rebuilding.rebuild, make_blueprint=_blueprint)
"""For the encoder of a file of any format."""
