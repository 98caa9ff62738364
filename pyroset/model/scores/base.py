"""What every novelty score is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Self

from torch import Tensor, nn

from pyroset.model.scores.features import Features

KINDS: dict[str, type["Score"]] = {}
"""Every subclass, by the class's own name, which the model file holds."""
MEANINGS: dict[str, str] = {}
"""By `Score.name`."""


class Score(nn.Module, ABC):
    """`Features` to a number for each image that rises with "unknown". `mahalanobis.py` is the shortest.

    All that it learns is the tensors that it is built with, which become its attributes, and are saved for it.
    """

    name: ClassVar[str]
    meaning: ClassVar[str]
    """What a report says of an image that scores high."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.contiguous())

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__], MEANINGS[cls.name] = cls, cls.meaning

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self | None:
        """On some known images and their class indices [M]. None if the score does not apply to them.

        They are the bank of `features.space`, which is empty past 512 classes. A class may be missing.
        """
        return cls()

    @abstractmethod
    def forward(self, features: Features) -> Tensor:
        """[N]. No image may affect another, and nothing may branch on the values, since ONNX traces it."""


def view_and_kind(score_name: str) -> tuple[str, str]:
    """A model names its scores "VIEW: KIND"."""
    view, _, kind = score_name.rpartition(": ")
    return view, kind


def meaning_of(score_name: str) -> str:
    return MEANINGS.get(view_and_kind(score_name)[1], "")


def meanings_of(score_names: Iterable[str]) -> dict[str, str]:
    """By kind, for the kinds that have one."""
    return {view_and_kind(name)[1]: meaning for name in score_names if (meaning := meaning_of(name))}
