"""MPS has no float64. The meta device stands in for it, under the same rule."""

import pyro.distributions as dist
import pytest
import torch
from torch.overrides import TorchFunctionMode

from pyroset.base.devices import CPU
from pyroset.guides.curvature import converted
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.priors import ScaledPrior
from tests.guides.tiny import random_weights, task

NARROW = torch.device("meta")


class NoFloat64(TorchFunctionMode):
    """No call may touch both that device and float64."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.to and args[0].is_meta:  # it has no values to give back
            result = torch.zeros_like(args[0], device=CPU).to(*args[1:]) if CPU in args[1:] else func(*args)
        else:
            result = func(*args, **kwargs or {})
        tensors = [x for x in (*args, result) if isinstance(x, torch.Tensor)]
        assert not (any(x.is_meta for x in tensors) and any(x.dtype == torch.float64 for x in tensors)), func
        return result


def test_the_rule_catches_both_wrong_orders():
    wide, narrow = torch.zeros(1, dtype=torch.float64), torch.zeros(1, device=NARROW)
    for wrong in (lambda: wide.to(NARROW).float(), lambda: narrow.to(CPU, torch.float64)):
        with NoFloat64(), pytest.raises(AssertionError):
            wrong()


def test_a_last_layer_is_narrowed_before_it_goes_and_widened_after_it_is_back():
    problem = task()
    layer = LastLayer.of(problem.head, random_weights(problem.head), problem.inputs, problem.labels)
    normal = layer.normal()
    with NoFloat64():
        layer, normal = layer.to(NARROW, torch.float32), normal.to(NARROW, torch.float32)
        there = [layer.hidden, layer.theta, normal.centre, normal.curvature.eigenvalues]
        layer, normal = layer.to(CPU, torch.float64), normal.to(CPU, torch.float64)
        back = [layer.hidden, layer.theta, normal.centre, normal.curvature.eigenvalues]
    assert {(x.device, x.dtype) for x in there} == {(NARROW, torch.float32)}
    assert {(x.device, x.dtype) for x in back} == {(CPU, torch.float64)}


def test_float64_that_stays_float64_loses_nothing():
    assert converted(torch.tensor(0.1, dtype=torch.float64), CPU, torch.float64).item() == 0.1


def test_a_prior_given_in_float64_draws_float32():
    prior = ScaledPrior(
        dist.Laplace(*torch.tensor([0, 1], dtype=torch.float64)), (2,), 1, torch.zeros(1, device=NARROW)
    )
    with NoFloat64():
        assert prior.sample().dtype == torch.float32
