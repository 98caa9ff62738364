"""Running a function over many images, a batch at a time. A result is a tensor [N, ...] or a tuple of results."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError

Result = TypeVar("Result")

# Only CUDA has an exception type of its own. These are the words of MPS, and of the CPU's allocators.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


def map_tensors(function: Callable[..., Tensor], first: Result, *others: Result) -> Result:
    """`function` of the matching tensors of each result, in the shape of the first."""
    result: Any = first
    if isinstance(result, Tensor):
        return function(result, *others)  # type: ignore[return-value]
    make: Any = getattr(result, "_make", tuple)
    return make(map_tensors(function, *parts) for parts in zip(result, *others, strict=True))


class Concatenation(Generic[Result]):
    """Joins results in blocks that are allocated once.

    Small results that outlived each batch's large buffers would fragment the heap.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count = capacity, 0
        self._blocks: Result | None = None

    def __len__(self) -> int:
        return self._count

    def append(self, result: Result, count: int) -> None:
        start, self._count = self._count, self._count + count
        if count == self._capacity:
            self._blocks = result
            return
        if self._blocks is None:
            self._blocks = map_tensors(lambda x: x.new_empty(self._capacity, *x.shape[1:]), result)
        map_tensors(lambda block, x: block[start : self._count].copy_(x), self._blocks, result)

    def joined(self) -> Result:
        assert self._blocks is not None, "nothing was appended"
        return self._blocks if self._count == self._capacity else map_tensors(lambda x: x[: self._count], self._blocks)


def in_batches(function: Callable[[Tensor], Result], inputs: Tensor, batch_size: int) -> Result:
    """`function` of all of `inputs`, which are not empty. The batch is halved whenever memory runs out."""
    results = Concatenation[Result](len(inputs))
    while len(results) < len(inputs):
        batch = inputs[len(results) : len(results) + batch_size]
        try:
            result = function(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise PyrosetError(f"one image needs more memory than is free on {batch.device}") from None
            batch_size = len(batch) // 2
        else:
            results.append(result, len(batch))
    return results.joined()


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(x in str(error) for x in _OUT_OF_MEMORY)
