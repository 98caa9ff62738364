"""All the tensors of a fitted model, and the pass through them."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.data.samples import Samples
from pyroset.encoders.base import Encoder
from pyroset.model.neck import Neck
from pyroset.model.patch_bank import PatchBank, smoothed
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


class Located(NamedTuple):
    features: Tensor
    distances: Tensor
    """[N, h, w] From the patch bank, smoothed."""


class Network(nn.Module):
    """Encoder, neck and two heads. `forward` starts from the features, which callers often have already.

    Where the neck reads a patch score, that is the last column of the features here.
    """

    def __init__(
        self, encoder: Encoder, neck: Neck, class_head: Posterior, set_head: Posterior, patch_bank: PatchBank | None
    ) -> None:
        super().__init__()
        self.patch_bank = patch_bank
        self.encoder, self.neck, self.class_head, self.set_head = encoder, neck, class_head, set_head
        self._floats_per_image = max(part.floats_per_image for part in (neck, class_head, set_head))
        self.requires_grad_(False)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.encoder.device, self._floats_per_image)

    def with_heads(self, class_head: Posterior, set_head: Posterior) -> "Network":
        return Network(self.encoder, self.neck, class_head, set_head, self.patch_bank)

    def encode(self, values: Tensor, *, bfloat16: bool = False) -> Tensor:
        """What `forward` takes."""
        if self.neck.reads_patch_score:
            return self.encode_with_distances(values, bfloat16=bfloat16).features
        return self.encoder.encode(values, bfloat16=bfloat16)

    def encode_with_distances(self, pixels: Tensor, *, bfloat16: bool = False) -> Located:
        """Only with a patch bank."""
        encode = partial(self.encoder.encode_with_patches, bfloat16=bfloat16)
        return in_batches(lambda batch: self.locate(*encode(batch)), pixels, self.encoder.batch_size)

    def locate(self, features: Tensor, patches: Tensor) -> Located:
        """One batch, from the encoder's features and the patches in their context."""
        bank = self.patch_bank
        assert bank is not None
        distances = bank(patches)
        if self.neck.reads_patch_score:
            features = torch.cat([features, bank.score(distances)[:, None]], 1)
        return Located(features, smoothed(distances))

    def features(self, images: Samples) -> Tensor:
        """`encode`, and through the cache where no patches are needed."""
        if not self.neck.reads_patch_score:
            return self.encoder.features(images)
        batches = images.read_ahead(self.encoder.frame, self.encoder.batch_size, "encoding")
        return torch.cat([self.encode(self.encoder.on_device(batch.whole())) for batch in batches])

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

    def known_probs(self, class_head_inputs: Tensor) -> Tensor:
        """[N, K], float64."""
        return in_batches(partial(marginalise, self.class_head), class_head_inputs, self.batch_size).in_float64().probs

    def unknown_scores(self, set_head_inputs: Tensor) -> Tensor:
        """[N], float64."""
        marginal = in_batches(partial(marginalise, self.set_head), set_head_inputs, self.batch_size)
        return unknown_score(marginal.in_float64())
