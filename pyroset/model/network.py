"""All the tensors of a fitted model, and the chunked pass through them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.base.devices import reproducible, rows_per_chunk
from pyroset.encoders.base import Encoder
from pyroset.model.novelty import Evidence
from pyroset.predictive.posterior import Posterior
from pyroset.predictive.prediction import Marginal, marginalise, unknown_score


class Scaler(nn.Module):
    """Standardises features with the training images' statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    @classmethod
    def fit(cls, features: Tensor, *, one_unit: bool) -> Self:
        """A column that seldom moves must not be blown up, or one ordinary image would outscore every unknown.

        A code's columns have `one_unit`, so all get the mean variance added. Other features may each have a
        unit of their own, so only those that mostly hold one value are raised, by what is typical of such columns.
        """
        variance, mean = torch.var_mean(features, 0, correction=0)
        if one_unit:
            return cls(mean, (variance + variance.mean() + 1e-12).sqrt())
        still = (features == features.median(0).values).float().mean(0)
        sparse, live = still > 0.5, still < 1
        peers = variance[sparse & live] if (sparse & live).any() else variance[live]
        return cls(mean, (variance + sparse * peers.median().nan_to_num(1.0) + 1e-12).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)

    def undo(self, scaled: Tensor) -> Tensor:
        return torch.addcmul(self.mean, scaled.float(), self.scale)


@dataclass(frozen=True, eq=False)
class Outputs:
    known: Marginal
    """The class head."""
    membership: Marginal
    """The set head."""
    evidence: np.ndarray
    """[N, E] The signs that `Evidence` gives; E is 0 under the paper's recipe."""


class Network(nn.Module):
    """Without `evidence`, both heads read the standardised features, as in the paper."""

    def __init__(
        self,
        encoder: Encoder,
        scaler: Scaler,
        class_head: Posterior,
        set_head: Posterior,
        evidence: Evidence | None,
    ) -> None:
        super().__init__()
        self.encoder, self.scaler, self.evidence = encoder, scaler, evidence
        self.class_head, self.set_head = class_head, set_head
        self.requires_grad_(False)

    def head_inputs(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the class head reads, what the set head reads, and the signs behind the latter."""
        scaled = self.scaler(features)
        if self.evidence is None:
            return scaled, scaled, scaled[:, :0]
        trunk, signs = self.evidence(features, scaled)
        return trunk, self.evidence.combine(signs), signs

    @property
    def rows(self) -> int:
        parts = (self.class_head, self.set_head, self.evidence)
        return rows_per_chunk(self.encoder.device, max(part.floats_per_row for part in parts if part is not None))

    def forward(self, features: Tensor) -> Tensor:
        """One row an image, for `unpack`. It stays on the device, so that chunks need not wait for the host."""
        rows = []
        with reproducible(features.device):
            for chunk in features.split(self.rows):
                class_inputs, set_inputs, evidence = self.head_inputs(chunk)
                heads = marginalise(self.class_head, class_inputs), marginalise(self.set_head, set_inputs)
                rows.append(torch.cat([*heads, evidence], 1))
        return torch.cat(rows)

    def unpack(self, packed: np.ndarray) -> Outputs:
        end = self.class_head.widths[-1] + 2
        return Outputs(
            Marginal.unpack(packed[:, :end]), Marginal.unpack(packed[:, end : end + 4]), packed[:, end + 4 :]
        )

    def outputs(self, features: Tensor) -> Outputs:
        return self.unpack(self(features).cpu().numpy())

    def unknown_scores(self, features: Tensor) -> np.ndarray:
        return unknown_score(self.outputs(features).membership)
