"""One scale for every novelty score."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_MIN_SCALE, _TRUSTED_FROM = 0.02, 10


class Standardisation(NamedTuple):
    """Gives known images' scores a median of 0, and the upper tail of a standard normal."""

    centre: Tensor
    scale: Tensor

    @classmethod
    def of(cls, known: Tensor) -> Self:
        median, tail = known.quantile(0.5, 0), known.topk(max(1, len(known) // 10), 0).values.mean(0)
        return cls(median, ((tail - median) / 1.755).clamp(min=_MIN_SCALE))  # the mean of a standard normal's top tenth

    def adapted_to(self, known: Tensor) -> Self:
        """To the scores of another fit, as far as their number allows."""
        trust = len(known) / (len(known) + _TRUSTED_FROM)
        return type(self)(*(torch.lerp(a, b, trust) for a, b in zip(self, self.of(known), strict=True)))

    def __call__(self, raw_scores: Tensor) -> Tensor:
        return (raw_scores - self.centre) / self.scale
