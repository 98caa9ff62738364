"""More images from the known ones: augmented copies that keep their class, and synthetic negatives that have none.

Everything takes and returns images as `Samples.read` gives them: pixels [N, H, W, C], or features [N, D].
Negatives are made from augmented and untouched images alike, and by steps that move whole pixels or mix
two of them in place, so resampling blur does not give a negative away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

_ELONGATIONS, _CONTRASTS = (1, 16), (0.3, 0.9)  # a ratio; a logarithm
_MIN_RADIUS, _SHARPNESS, _BLACK = 1.0, 6, 16  # pixels; per radius; grey levels that let black be lightened too


def _per_image(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))


def _coin(like: Tensor) -> Tensor:
    return _per_image(torch.rand(len(like), device=like.device) < 0.5, like)


def _like(values: Tensor, like: Tensor) -> Tensor:
    return values if like.is_floating_point() else values.round().to(like.dtype)


SYMMETRIES: dict[str, Callable[[Tensor], Tensor]] = {
    "quarter turn": lambda x: torch.where(_coin(x), x.rot90(1, (1, 2)), x.rot90(3, (1, 2))),
    "half turn": lambda x: x.rot90(2, (1, 2)),
    "mirror": lambda x: x.flip(2),
    "flip": lambda x: x.flip(1),
}


def _splice(x: Tensor, other: Tensor) -> Tensor:
    if x.dim() == 2:
        return torch.where(torch.rand_like(x) < 0.5, x, other)
    angle = _per_image(torch.rand(len(x), device=x.device) * 2 * math.pi, x)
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
    "overlap": torch.minimum,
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


def choose_partners(labels: Tensor) -> Tensor:
    """[N] For each image, a random other one: of another class, where there is one."""
    preference = torch.rand(len(labels), len(labels), device=labels.device) + (labels[:, None] != labels)
    return preference.fill_diagonal_(0).argmax(1)


@dataclass(frozen=True)
class Synthesiser:
    """Makes augmented copies and synthetic negatives for one data set.

    A `label_preserving` symmetry gives another valid example, as any does for aerial images. A `label_changing`
    one gives a negative, as a mirror does for digits.
    """

    n_classes: int
    label_preserving: tuple[str, ...] = ()
    label_changing: tuple[str, ...] = ()
    extrapolates: bool = False
    """Ready-made features have no bounds, and no mix of them would show what lies beyond the data."""

    @property
    def mixes(self) -> dict[str, Callable[[Tensor, Tensor], Tensor]]:
        return MIXES | ({"extrapolation": lambda x, other: 2 * x - other} if self.extrapolates else {})

    @classmethod
    def fit(cls, values: Tensor, labels: Tensor, n_classes: int, embed: Callable[[Tensor], Tensor]) -> Self:
        """A symmetry preserves labels if its images lie as near to other images, and to ones of their class."""
        if values.dim() == 2:
            return cls(n_classes)
        bank = embed(values)

        def nearest_neighbour(features: Tensor) -> tuple[Tensor, float]:
            """Leave-one-out distances [N], and the accuracy of the neighbours' labels."""
            distance, index = torch.cdist(features, bank).fill_diagonal_(torch.inf).min(1)
            return distance, (labels[index] == labels).float().mean().item()

        distance, accuracy = nearest_neighbour(bank)
        preserving, changing = list[str](), list[str]()
        for name, symmetry in SYMMETRIES.items():
            if name == "quarter turn" and values.shape[1] != values.shape[2]:
                continue
            new_distance, new_accuracy = nearest_neighbour(embed(symmetry(values)))
            further = (new_distance[:, None] > distance).float().mean().item()  # 0.5 if nothing changed
            if further < 0.57 and new_accuracy > accuracy - 0.08:
                preserving.append(name)
            else:
                changing.append(name)
        return cls(n_classes, tuple(preserving), tuple(changing))

    @property
    def n_targets(self) -> int:
        """The known classes, each class under each label-changing symmetry, each mix, and `negative_target`."""
        return self.n_classes * (1 + len(self.label_changing)) + len(self.mixes) + 1

    @property
    def negative_target(self) -> int:
        """Of the images that the user labelled unknown."""
        return self.n_targets - 1

    def is_mix(self, targets: Tensor) -> Tensor:
        return (self.negative_target - len(self.mixes) <= targets) & (targets < self.negative_target)

    def augment(self, values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if values.dim() == 2:
            return values, labels
        for name in self.label_preserving:
            values = torch.where(_coin(values), SYMMETRIES[name](values), values)
        return jitter(values), labels

    def negatives(self, values: Tensor, labels: Tensor, mixed_with: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One from each image, with a target that names the change: that teaches more than spotting it.

        A caller that must know which images went into each one gives `mixed_with`, from `choose_partners`.
        """
        values = torch.where(_coin(values), self.augment(values, labels)[0], values)
        partners = values[choose_partners(labels) if mixed_with is None else mixed_with]
        negatives, targets = torch.empty_like(values), torch.empty_like(labels)
        kinds = [*self.label_changing, *self.mixes]
        groups = torch.randperm(len(labels), device=labels.device).tensor_split(len(kinds))
        for number, indices in zip(torch.randperm(len(kinds)).tolist(), groups, strict=True):
            if not len(indices):
                break
            if (kind := kinds[number]) in SYMMETRIES:
                negatives[indices] = SYMMETRIES[kind](values[indices])
                targets[indices] = labels[indices] + self.n_classes * (number + 1)
            else:
                negatives[indices] = self.mixes[kind](values[indices], partners[indices])
                targets[indices] = self.negative_target - len(kinds) + number
        return negatives, targets


def _log_uniform(low: float, high: float, like: Tensor) -> Tensor:
    return low * (high / low) ** torch.rand_like(like)


def with_flaws(pixels: Tensor, areas: tuple[float, float], pasted_share: float = 0.5) -> Tensor:
    """Negatives [N, H, W, C] that differ from a good image in one place alone, as a scratch, a stain or a chip does.

    One soft ellipse of each is made darker or lighter, or is filled from elsewhere in the image. Its share of
    the picture lies between the `areas`.
    """
    n, height, width, _ = pixels.shape
    one = torch.empty(n, 1, 1, 1, device=pixels.device)
    down, across = (
        torch.arange(side, device=pixels.device).view(shape) - side * (0.05 + 0.9 * torch.rand_like(one))
        for side, shape in ((height, (-1, 1, 1)), (width, (-1, 1)))
    )
    radius = (_log_uniform(*areas, one) * height * width / math.pi).sqrt()
    stretch, angle = _log_uniform(*_ELONGATIONS, one).sqrt(), math.pi * torch.rand_like(one)
    along = (angle.cos() * across + angle.sin() * down) / (radius * stretch).clamp(min=_MIN_RADIUS)
    athwart = (angle.cos() * down - angle.sin() * across) / (radius / stretch).clamp(min=_MIN_RADIUS)
    share = (_SHARPNESS * (1 - torch.hypot(along, athwart))).sigmoid()

    images, is_pasted = pixels.float(), torch.rand_like(one) < pasted_share
    gain = (_log_uniform(*_CONTRASTS, one) * torch.randn_like(one).sign() * torch.where(is_pasted, 0.5, 1)).exp()
    filling = torch.where(is_pasted, images.flip(1).roll((height // 3, width // 3), (1, 2)), images)
    return torch.lerp(images, (gain * (filling + _BLACK) - _BLACK).clamp(0, 255), share).round().to(torch.uint8)
