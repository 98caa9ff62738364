"""An encoder that looks for flaws: its patches come from overlapping tiles, so that a small flaw is not shrunk away."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.data.pixels import MAX_FRAME_SIDE, Frame
from pyroset.encoders.base import Encoded, Encoder, in_context
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.joined import Joined
from pyroset.encoders.probing import probe_pixels

_CONTEXT = 0.25  # more of it washes a small flaw out
_MARGIN = 1 / 16  # of a tile, at each edge that has a neighbour: places there see too little around them


class _Axis(NamedTuple):
    """Of one tile: its length in pixels, and in places."""

    pixels: int
    places: int

    @property
    def overlap(self) -> int:
        return min(2 * max(1, round(_MARGIN * self.places)), self.places - 1)

    def n_tiles(self, places: float) -> int:
        return max(1, math.ceil((places - self.overlap) / (self.places - self.overlap)))

    def length(self, wanted: float, shrink: float) -> int:
        """In pixels, of whole places. It may `shrink` by that share, to spare a row of tiles."""
        places = round(wanted * self.places / self.pixels)
        covered = self.n_tiles((1 - shrink) * places) * (self.places - self.overlap) + self.overlap
        most = min(covered, MAX_FRAME_SIDE * self.places // self.pixels)
        return min(max(places, self.places), most) * self.pixels // self.places

    def layout(self, length: int) -> tuple[Tensor, Tensor]:
        """The pixels of each tile [n, pixels]. And where each place lies among the tiles' own: in the most central."""
        places = np.arange(round(length * self.places / self.pixels))
        starts = np.linspace(0, len(places) - self.places, self.n_tiles(len(places))).round().astype(np.int64)
        owners = np.abs(places[:, None] - starts - (self.places - 1) / 2).argmin(1)
        pixels = (starts * self.pixels // self.places)[:, None] + np.arange(self.pixels)
        return torch.from_numpy(pixels), torch.from_numpy(owners * self.places + places - starts[owners])


class Tiled(Joined):
    """Its views are still of the whole picture. With no `frame`, or the networks' own, that is also its one tile.

    Each place takes its patch from one tile. To blend two would lower their noise, and so the heat, in a seam.
    """

    rows: Tensor
    columns: Tensor
    place_rows: Tensor
    place_columns: Tensor

    def __init__(self, name: str, networks: list[Encoder], *, has_colour: bool, frame: Frame | None = None) -> None:
        super().__init__(name, networks, has_colour=has_colour)
        if frame is None or frame == self.overview:
            return
        for key, place_key, axis, length in zip(
            ("rows", "columns"), ("place_rows", "place_columns"), self._axes, frame.shape, strict=False
        ):
            pixels, places = axis.layout(length)
            self.register_buffer(key, pixels, persistent=False)
            self.register_buffer(place_key, places, persistent=False)
        self.frame, self.n_tiles = frame, len(self.rows) * len(self.columns)
        self.floats_per_image *= 1 + self.n_tiles

    def at_size(self, shape: TypicalShape, size: float, shrink: float = 0.0) -> Self:
        """For images of this `shape`, in about the area size². A side may `shrink` by that share."""
        assert self.overview is not None
        height, width = size / shape.aspect**0.5, size * shape.aspect**0.5
        scale = min(1, MAX_FRAME_SIDE / max(height, width))
        height, width = (x.length(scale * side, shrink) for x, side in zip(self._axes, (height, width), strict=True))
        frame = replace(self.overview, height=height, width=width)
        return type(self)(self.name, list(self.parts), has_colour=self.colour is not None, frame=frame).to(self.device)

    @cached_property
    def cache_key(self) -> object:
        return super().cache_key, "tiled", self.frame

    def with_patches_in_context(self, pixels: Tensor) -> Encoded:
        first: Encoder = self.parts[0]

        def encode(tiles: Tensor) -> Encoded:
            features, patches = first.with_patches(tiles)
            return Encoded(features, in_context(patches, _CONTEXT))

        whole = self._resized(pixels, first)
        if self.frame == self.overview:
            features, patches = encode(whole)
            return Encoded(self._with_the_others(features, pixels), patches)
        tiles = pixels[:, self.rows][:, :, :, self.columns].permute(0, 1, 3, 2, 4, 5).flatten(1, 2)
        tiles = torch.cat([whole[:, None].float(), tiles[..., : whole.shape[3]].float()], 1).flatten(0, 1)
        found = encode(tiles) if torch.compiler.is_exporting() else in_batches(encode, tiles, first.batch_size)
        features, patches = (x.unflatten(0, (-1, 1 + self.n_tiles)) for x in found)
        patches = patches[:, 1:].unflatten(1, (len(self.rows), -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        patches = patches[:, self.place_rows][:, :, self.place_columns]
        return Encoded(self._with_the_others(features[:, 0], pixels), patches)

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"is_tiled": True}

    @cached_property
    def _axes(self) -> list[_Axis]:
        first = self.parts[0]
        grid = first.encode_with_patches(probe_pixels(first.frame)[:1].to(first.device)).patches.shape[1:3]
        return list(map(_Axis, first.frame.shape, grid))
