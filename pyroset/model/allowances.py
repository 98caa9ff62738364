"""Allowances for small classes. A new image lies far from the few that its class has, so every score runs high."""

from torch import Tensor, nn


class Allowances(nn.Module):
    """What is taken off an image's standardised scores, as far as a small class may be its own."""

    amounts: Tensor
    """[K, S] 0 for a class that is not small."""
    reach: Tensor
    """[K] How far each class may trail the likeliest in support, before 1/e of its allowance is left."""

    def __init__(self, amounts: Tensor, reach: Tensor) -> None:
        super().__init__()
        self.register_buffer("amounts", amounts)
        self.register_buffer("reach", reach)

    def shares(self, support: Tensor) -> Tensor:
        """[N, K] From `Neck.class_support`. An image gets one whole allowance at most."""
        shares = (-(support / self.reach).square()).exp() * (self.amounts.amax(1) > 0)
        return shares / shares.sum(1, keepdim=True).clamp(min=1)

    def forward(self, support: Tensor) -> Tensor:
        return self.shares(support) @ self.amounts
