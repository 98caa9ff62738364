from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError
from pyroset.base.batches import in_batches


class Pair(NamedTuple):
    first: object
    second: object


def nested(x):
    return Pair(2 * x, Pair(x.sum(1), x[:, :0]))


@given(count=st.integers(1, 20), batch_size=st.integers(1, 25))
def test_batches_join_to_the_result_of_the_whole(count, batch_size):
    inputs = torch.arange(3.0 * count).view(count, 3)
    torch.testing.assert_close(in_batches(nested, inputs, batch_size), nested(inputs))


@pytest.mark.parametrize(
    "run_out",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: (_ for _ in ()).throw(torch.OutOfMemoryError("CUDA")),
        lambda: (_ for _ in ()).throw(RuntimeError("MPS backend out of memory")),
    ],
    ids=["cpu", "cuda", "mps"],
)
def test_a_batch_is_halved_until_it_fits(run_out):
    def within(limit):
        def function(batch):
            sizes.append(len(batch))
            return run_out() if len(batch) > limit else batch

        return function

    sizes, inputs = [], torch.arange(10)
    assert torch.equal(in_batches(within(3), inputs, 8), inputs)
    assert sizes == [8, 4, 2, 2, 2, 2, 2]
    with pytest.raises(PyrosetError, match="one image needs more memory than is free on cpu"):
        in_batches(within(0), inputs, 8)


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        in_batches(lambda x: x @ x, torch.ones(4, 3), 2)
