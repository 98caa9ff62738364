"""Explicit draws. The dropout and mean-field layers are tested with their guides."""

import pytest
import torch

from pyroset.base.torch_state import seeded
from pyroset.guides.head import NetworkHead
from pyroset.guides.last_layer import LastLayer
from pyroset.predictive.marginal import _marginalise, marginalise
from pyroset.predictive.posterior import Dense, Masked, Posterior, Shortlisted
from tests.guides.tiny import model_logits, random_weights

HEAD = NetworkHead((4, 6, 5, 3), 1.0)
with seeded(0):
    DRAWS, FEATURES = [random_weights(HEAD) for _ in range(4)], torch.randn(7, 4)
STACKED = [Dense.stacked(layer) for layer in zip(*DRAWS, strict=True)]


def test_whole_network_draws_are_the_pyro_model_at_their_weights():
    expected = torch.stack([model_logits(HEAD, weights, FEATURES) for weights in DRAWS])
    torch.testing.assert_close(Posterior(STACKED, "chains", 2)(FEATURES), expected)
    torch.testing.assert_close(Posterior.point(DRAWS[0])(FEATURES), expected[:1])


def test_last_layer_draws_are_too_and_their_trunk_runs_once():
    thetas = torch.stack([torch.cat([weight, bias[None]]) for *_, (weight, bias) in DRAWS])
    posterior = LastLayer.of(HEAD, DRAWS[0], FEATURES, torch.zeros(7).long()).freeze(thetas, "independent")
    expected = torch.stack([model_logits(HEAD, [*DRAWS[0][:-1], weights[-1]], FEATURES) for weights in DRAWS])
    torch.testing.assert_close(posterior(FEATURES), expected)
    assert posterior.hidden(FEATURES).shape == (1, 7, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dense(weight=torch.zeros(2, 4, 3), bias=torch.zeros(2, 5)), "bias has 5 outputs, not 3"),
        (lambda: Posterior.point([DRAWS[0][0], DRAWS[0][2]]), "do not fit together"),
        (lambda: Posterior(STACKED, "chains", 3), "4 draws cannot be 3 chains"),
        (lambda: Posterior(STACKED, "other"), "kind of draws must be one of"),
    ],
)
def test_inconsistent_parts_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_shortlist_draws_the_likeliest_classes_as_dropout_does_and_its_fast_marginal_is_its_own():
    with seeded(0):
        parts = {"weight": torch.randn(4, 60), "bias": torch.randn(60), "mask": torch.rand(9, 4) < 0.75}
    short, full = (
        Posterior([Shortlisted(**parts)], "independent"),
        Posterior([Masked(**parts)], "independent")(FEATURES),
    )
    mean = full.mean(0)
    is_listed = mean >= mean.topk(Shortlisted.LENGTH).values[:, -1:]
    torch.testing.assert_close(short(FEATURES), torch.where(is_listed, full, mean))
    torch.testing.assert_close(marginalise(short, FEATURES), _marginalise(short, short(FEATURES)))
