"""Descriptions as vectors, and the prior over classes that they give an image."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHARPNESS = 100.0
"""From a cosine with a description to a logit, about as SigLIP was trained."""
_MOST_TRUST = 0.8  # with one photo a class


class Described(nn.Module):
    """It keeps every description's vector, so that neither a prediction nor a refit needs the text network."""

    vectors: Tensor  # [T, D] In the order of `texts`
    centre: Tensor  # [D] Of the photos, so that no description wins by suiting them all
    trust: Tensor  # []
    accuracy: Tensor  # [] On the training images, with no help from them
    of_classes: Tensor  # [K, D]
    of_unknowns: Tensor  # [U, D]

    def __init__(self, texts: list[list[str]], space: int, /, vectors: Tensor, **weighed: Tensor) -> None:
        """`texts` are each class's, and last the unknowns'. They lie in the neck's space of this number."""
        super().__init__()
        self.texts, self.space = texts, space
        *of_classes, of_unknowns = vectors.split(list(map(len, texts)))
        self.register_buffer("vectors", vectors)
        for name in ("centre", "trust", "accuracy"):
            self.register_buffer(name, weighed.get(name))
        self.register_buffer("of_classes", F.normalize(torch.stack([x.mean(0) for x in of_classes])), persistent=False)
        self.register_buffer("of_unknowns", of_unknowns.clone(), persistent=False)

    def weighed(self, points: Tensor, labels: Tensor) -> Self:
        """Trusted as far as they predict the labels of these photos, and less the more photos a class has."""
        counts = labels.bincount().float()
        centre = (points / counts[labels, None]).sum(0) / len(counts)
        logits, choices = SHARPNESS * (points - centre) @ self.of_classes.T, torch.linspace(0, _MOST_TRUST, 17)
        best = min(choices.tolist(), key=lambda x: F.cross_entropy(x * logits, labels).item())
        trust, accuracy = best * counts.median().rsqrt(), (logits.argmax(1) == labels).float().mean()
        return type(self)(self.texts, self.space, self.vectors, centre=centre, trust=trust, accuracy=accuracy)

    def forward(self, points: Tensor) -> Tensor:
        """[N, K] Logits, from the images' unit vectors [N, D]."""
        return self.trust * SHARPNESS * (points - self.centre) @ self.of_classes.T

    def in_words(self) -> str:
        said = [f"{len(self.of_unknowns):,} of unknowns"] * bool(len(self.of_unknowns))
        if len(self.of_classes) > 1:
            said.append(f"those of the classes alone get {self.accuracy:.0%} of the training images right")
        return "; ".join(said)

    def by_text(self) -> dict[str, Tensor]:
        return dict(zip((text for texts in self.texts for text in texts), self.vectors, strict=True))

    def spec(self) -> dict[str, Any]:
        return {"texts": self.texts, "space": self.space}
