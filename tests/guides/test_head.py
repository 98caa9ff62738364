import pyro
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal

from pyroset import PyrosetError
from pyroset.base.torch_state import seeded
from pyroset.guides.head import NetworkHead
from tests.guides.tiny import model_logits, random_weights

HEAD = NetworkHead((4, 9, 3), 1.5)
with seeded(0):
    WEIGHTS = random_weights(HEAD, torch.float64)
    FEATURES, LABELS = torch.randn(10, 4, dtype=torch.float64), torch.randint(3, (10,))
LOGITS = (FEATURES @ WEIGHTS[0][0] + WEIGHTS[0][1]).relu() @ WEIGHTS[1][0] + WEIGHTS[1][1]


def test_it_is_a_relu_network():
    torch.testing.assert_close(model_logits(HEAD, WEIGHTS, FEATURES), LOGITS)


@pytest.mark.parametrize(("total", "factor"), [(None, 1), (250, 25)])
def test_the_log_joint_scales_the_likelihood_and_not_the_prior(total, factor):
    prior = sum(Normal(0, std).log_prob(x).sum() for pair, std in zip(WEIGHTS, (0.75, 0.5), strict=True) for x in pair)
    expected = prior - factor * F.cross_entropy(LOGITS, LABELS, reduction="sum")
    assert HEAD.log_joint(WEIGHTS, FEATURES, LABELS, total).item() == pytest.approx(expected.item(), rel=1e-6)


def test_prior_draws_shrink_with_the_layers_inputs_and_are_the_only_sites():
    with seeded(0):
        trace = pyro.poutine.trace(NetworkHead((400, 100, 50), 2.0)).get_trace(torch.zeros(1, 400))
    assert trace.stochastic_nodes == ["weight0", "bias0", "weight1", "bias1"]
    assert not trace.param_nodes
    assert [trace.nodes[f"weight{i}"]["value"].std().item() for i in (0, 1)] == pytest.approx([0.1, 0.2], rel=0.04)


def test_labels_that_would_broadcast_are_refused_even_without_validation():
    with pyro.validation_enabled(False), pytest.raises(PyrosetError, match=r"labels must have shape \[10\]"):
        HEAD.log_joint(WEIGHTS, FEATURES, LABELS[:, None])


def test_a_heteroscedastic_head_averages_the_softmax_over_normal_noise_on_the_logits():
    head, means = NetworkHead((1, 3), heteroscedastic=True), torch.tensor([2.0, 0.0, -1.0])
    scales = torch.tensor([0.5, 3.0, 1.0])
    weights = [(torch.zeros(1, 6), torch.cat([means, scales.expm1().log()]))]
    with seeded(0):
        expected = (means + scales * torch.randn(100_000, 3)).softmax(1).mean(0)
    probs = model_logits(head, weights, torch.zeros(1, 1)).softmax(1)
    torch.testing.assert_close(probs[0], expected, atol=0.02, rtol=0)
    assert (expected - means.softmax(0)).abs().max() > 0.15
    torch.testing.assert_close(head.point(weights)(torch.zeros(1, 1))[0].softmax(1), probs)
