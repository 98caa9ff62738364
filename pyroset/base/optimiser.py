"""Minibatch Adam, for the encoders and the guides alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress

LOSS_POINTS = 40


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float


def minibatches(count: int, batch_size: int, steps: int, device: torch.device) -> Iterator[Tensor]:
    """Indices [batch_size] below `count`, in shuffled epochs."""
    batch_size = min(batch_size, count)
    for step in range(steps):
        if (position := step % (count // batch_size)) == 0:
            order = torch.randperm(count, device=device)
        yield order[position * batch_size :][:batch_size]


def minimise(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    count: int,
    schedule: Schedule,
    name: str,
    owner: str,
    decay: float = 0.0,
) -> list[float]:
    """Train `network`, and return the mean loss over equal stretches of the steps.

    `loss` takes the indices of a minibatch of the `count` examples. `name` and `owner`, which is "guide" or
    "encoder", say whose learning rate to blame if the loss is not finite. `decay` is Adam's weight decay.
    """
    device, steps = next(network.parameters()).device, schedule.steps
    optimiser = torch.optim.Adam(
        network.parameters(), schedule.learning_rate, weight_decay=decay, fused=device.type != "mps"
    )
    # A short warm-up, then a straight line to zero.
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min(20 * (s + 1), steps - s) / steps)
    losses, stretch = [], []
    for step, indices in enumerate(progress(minibatches(count, schedule.batch_size, steps, device), name, steps), 1):
        value = loss(indices)
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        scheduler.step()
        stretch.append(value.detach())
        if len(stretch) * LOSS_POINTS >= steps or step == steps:
            require_finite(mean := torch.stack(stretch).mean(), name, owner)
            losses.append(mean.item())
            stretch.clear()
    return losses


def require_finite(values: Tensor, name: str, owner: str, remedy: str = "learning_rate") -> None:
    if not values.isfinite().all():
        raise PyrosetError(f"the {name} {owner}'s loss is not finite; lower {owner}.{remedy}")
