"""All the tensors of a fitted model, and the pass through them."""

from typing import NamedTuple

from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.encoders.base import Encoder
from pyroset.model.neck import Neck
from pyroset.predictive.decision import unknown_score
from pyroset.predictive.marginal import Marginal, marginalise
from pyroset.predictive.posterior import Posterior


class Outputs(NamedTuple):
    class_head: Marginal
    set_head: Marginal
    novelty_scores: Tensor
    """[N, S] Standardised. S is 0 under the paper's recipe."""

    def in_float64(self) -> "Outputs":
        """On the CPU, where the decision is made."""
        return Outputs(self.class_head.in_float64(), self.set_head.in_float64(), self.novelty_scores.cpu())


class Network(nn.Module):
    """Encoder, neck and two heads. `forward` starts from the features, which callers often have already."""

    def __init__(self, encoder: Encoder, neck: Neck, class_head: Posterior, set_head: Posterior) -> None:
        super().__init__()
        self.encoder, self.neck, self.class_head, self.set_head = encoder, neck, class_head, set_head
        self._floats_per_image = max(part.floats_per_image for part in (neck, class_head, set_head))
        self.requires_grad_(False)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.encoder.device, self._floats_per_image)

    def forward(self, features: Tensor) -> Outputs:
        """From features [N, D]. The result stays on the device, so that batches need not wait for the host."""
        return in_batches(self._forward_batch, features, self.batch_size)

    def unknown_scores(self, features: Tensor) -> Tensor:
        """[N], float64."""
        return unknown_score(self(features).set_head.in_float64())

    def _forward_batch(self, features: Tensor) -> Outputs:
        inputs = self.neck(features)
        return Outputs(
            marginalise(self.class_head, inputs.class_head),
            marginalise(self.set_head, inputs.set_head),
            inputs.novelty_scores,
        )
