"""The neck: the deterministic part between the encoder and the two heads. Each recipe fits its own kind."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.encoders.scaler import Scaler


class HeadInputs(NamedTuple):
    class_head: Tensor
    """[N, width]"""
    set_head: Tensor
    """[N, width]"""
    novelty_scores: Tensor
    """[N, S] The scores behind `set_head`, in the order of `Neck.score_names`."""


class Neck(nn.Module, ABC):
    """It has no uncertain weights, so the two heads stay independent given the features."""

    kind: ClassVar[str]
    """Its name in the model file."""

    reads_patch_score = False
    """If so, `forward` takes it as one more column after the features."""

    def __init__(self, scaler: Scaler, score_names: list[str]) -> None:
        super().__init__()
        self.scaler, self.score_names = scaler, score_names

    @abstractmethod
    def forward(self, features: Tensor) -> HeadInputs:
        """From the encoder's features [N, D]."""

    @abstractmethod
    def class_inputs(self, features: Tensor) -> Tensor:
        """`forward(features).class_head`, without the work that only the set head needs."""

    def class_support(self, features: Tensor) -> Tensor:
        """[N, K] How well each class suits each image, with no class head. Only a neck that is cross-fitted has it."""
        raise NotImplementedError(f"a neck of {self.kind} judges no classes")

    def is_near_copy(self, features: Tensor) -> Tensor:
        """[N] Whether each is all but the same as a training image. Only a neck that keeps some can tell."""
        return torch.zeros(len(features), dtype=torch.bool)

    def typical_input(self) -> Tensor:
        """[1, D] for `forward`."""
        return F.pad(self.scaler.mean[None], (0, int(self.reads_patch_score)))

    def without_patch_score(self, features: Tensor) -> Tensor:
        return features[:, : len(self.scaler.mean)] if self.reads_patch_score else features

    def class_modules(self) -> list[nn.Module]:
        """The parts that `class_inputs` runs."""
        return [self.scaler]

    @property
    def floats_per_image(self) -> int:
        return len(self.scaler.mean)

    def spec(self) -> dict[str, Any]:
        """All that `from_spec` needs besides the tensors."""
        return {"kind": self.kind}

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self: ...


class SharedFeatures(Neck):
    """Both heads read the standardised features, as in the paper."""

    kind = "shared features"

    def __init__(self, scaler: Scaler) -> None:
        super().__init__(scaler, score_names=[])

    def forward(self, features: Tensor) -> HeadInputs:
        scaled = self.scaler(features)
        return HeadInputs(scaled, scaled, scaled[:, :0])

    def class_inputs(self, features: Tensor) -> Tensor:
        return self.scaler(features)

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls(Scaler(**tensors_under("scaler", tensors)))


def tensors_under(name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of the submodule `name`, from that of its parent."""
    return {key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items() if key.startswith(f"{name}.")}
