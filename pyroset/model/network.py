"""All the tensors of a fitted model, and the pass through them."""

from functools import partial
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
        """One batch of features [N, D]. It has no loop and never waits for the host, so it can be exported."""
        inputs = self.neck(features)
        return Outputs(
            marginalise(self.class_head, inputs.class_head),
            marginalise(self.set_head, inputs.set_head),
            inputs.novelty_scores,
        )

    def outputs(self, features: Tensor) -> Outputs:
        """`forward`, in batches that suit the device."""
        return in_batches(self, features, self.batch_size)

    def unknown_scores(self, set_head_inputs: Tensor) -> Tensor:
        """[N], float64."""
        marginal = in_batches(partial(marginalise, self.set_head), set_head_inputs, self.batch_size)
        return unknown_score(marginal.in_float64())
