"""More images from the known ones: jittered copies that keep their class, and negatives that have none.

Everything takes and returns rows as `Images.read` gives them: pixels [N, H, W, C], or features [N, D].
Negatives are made from jittered and untouched images alike, and by steps that move whole pixels or mix
two of them in place, so resampling blur does not give a negative away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))


def _coin(like: Tensor) -> Tensor:
    return _per_row(torch.rand(len(like), device=like.device) < 0.5, like)


def _like(values: Tensor, like: Tensor) -> Tensor:
    return values if like.is_floating_point() else values.round().to(like.dtype)


TURNS: dict[str, Callable[[Tensor], Tensor]] = {
    "quarter turn": lambda x: torch.where(_coin(x), x.rot90(1, (1, 2)), x.rot90(3, (1, 2))),
    "half turn": lambda x: x.rot90(2, (1, 2)),
    "mirror": lambda x: x.flip(2),
    "flip": lambda x: x.flip(1),
}


def _splice(x: Tensor, other: Tensor) -> Tensor:
    if x.dim() == 2:
        return torch.where(torch.rand_like(x) < 0.5, x, other)
    angle = _per_row(torch.rand(len(x), device=x.device) * 2 * math.pi, x)
    down, across = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[1:3])
    share = (8 * (angle.cos() * down[:, None, None] + angle.sin() * across[:, None])).sigmoid()  # no hard seam
    return _like(torch.lerp(other.float(), x.float(), share), x)


def _jigsaw(x: Tensor, other: Tensor) -> Tensor:
    if x.dim() == 2:
        return x.gather(0, torch.randint(len(x), x.shape, device=x.device))
    across = torch.where(_coin(x), x.roll(x.shape[2] // 2, 2), x)
    return torch.where(_coin(x), across.roll(x.shape[1] // 2, 1), x.roll(x.shape[2] // 2, 2))


MIXES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "overlay": torch.maximum,
    "blend": lambda x, other: _like((x.float() + other.float()) / 2, x),
    "splice": _splice,
    "jigsaw": _jigsaw,
}


def jitter(pixels: Tensor) -> Tensor:
    """A small random turn, zoom, shear and shift."""
    angle, zoom, stretch, shear, right, down = torch.rand(6, len(pixels), device=pixels.device) * 2 - 1
    cos, sin = (1 + 0.1 * zoom) * (0.18 * angle).cos(), (1 + 0.1 * zoom) * (0.18 * angle).sin()
    wide = 1 + 0.08 * stretch
    matrix = torch.stack([wide * cos, 0.15 * shear - sin, 0.1 * right, wide * sin, cos, 0.1 * down], 1)
    images = pixels.permute(0, 3, 1, 2).float()
    grid = F.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    moved = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return _like(moved, pixels).permute(0, 2, 3, 1).contiguous()


@dataclass(frozen=True)
class Synthesiser:
    """`harmless` turns give another valid example, as with aerial images; the `telling` ones give negatives."""

    classes: int
    harmless: tuple[str, ...] = ()
    telling: tuple[str, ...] = ()

    @classmethod
    def fit(cls, values: Tensor, labels: Tensor, classes: int, embed: Callable[[Tensor], Tensor]) -> Self:
        """A turn is harmless if turned images lie as near to other images, and to ones of their class."""
        if values.dim() == 2:
            return cls(classes)
        bank = embed(values)

        def nearest(features: Tensor) -> tuple[Tensor, float]:
            distance, index = torch.cdist(features, bank).fill_diagonal_(torch.inf).min(1)
            return distance, (labels[index] == labels).float().mean().item()

        distance, agreement = nearest(bank)
        harmless, telling = list[str](), list[str]()
        for name, turn in TURNS.items():
            if name != "quarter turn" or values.shape[1] == values.shape[2]:
                moved, agrees = nearest(embed(turn(values)))
                further = (moved[:, None] > distance).float().mean().item()  # 0.5 if nothing changed
                (harmless if further < 0.57 and agrees > agreement - 0.08 else telling).append(name)
        return cls(classes, tuple(harmless), tuple(telling))

    @property
    def outputs(self) -> int:
        """Known classes, each class under each telling turn, each mix, and last the labelled negatives."""
        return self.classes * (1 + len(self.telling)) + len(MIXES) + 1

    def copies(self, values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if values.dim() == 2:
            return values, labels
        for name in self.harmless:
            values = torch.where(_coin(values), TURNS[name](values), values)
        return jitter(values), labels

    def negatives(self, values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """One from each row, and which of `outputs` it is: naming the change teaches more than spotting it."""
        values = torch.where(_coin(values), self.copies(values, labels)[0], values)
        unlike = torch.rand(len(labels), len(labels), device=labels.device) + (labels[:, None] != labels)
        others = values[unlike.fill_diagonal_(0).argmax(1)]
        made, outputs = torch.empty_like(values), torch.empty_like(labels)
        kinds = [*self.telling, *MIXES]
        order = torch.randperm(len(labels), device=labels.device)
        for index, rows in zip(torch.randperm(len(kinds)).tolist(), order.tensor_split(len(kinds)), strict=True):
            if not len(rows):
                break
            if (kind := kinds[index]) in TURNS:
                made[rows], outputs[rows] = TURNS[kind](values[rows]), labels[rows] + self.classes * (index + 1)
            else:
                made[rows] = MIXES[kind](values[rows], others[rows])
                outputs[rows] = self.outputs - 1 - len(kinds) + index
        return made, outputs
