import pyro
import pytest
import torch

from pyroset.base.optimiser import minibatches
from pyroset.guides import MeanField
from pyroset.guides.head import NetworkHead
from pyroset.guides.meanfield import MeanFieldQ
from pyroset.guides.variational import PointQ, elbo_loss
from tests.guides.tiny import fitted, model_logits, quick, random_weights, z_scores

HEAD = NetworkHead((4, 5, 3), 1.5)


def test_the_kl_is_analytic():
    # With one class the likelihood is 1, and the loss is the KL alone.
    head, scales = NetworkHead((4, 5, 1), 1.5), [0.3, 0.1]
    means = random_weights(head)
    q, expected = MeanFieldQ(means, scales), 0
    for layer, (pair, scale) in enumerate(zip(means, scales, strict=True)):
        mean, prior = torch.cat([x.flatten() for x in pair]), torch.tensor(head.prior_std(layer))
        expected += ((prior / scale).log() + (scale**2 + mean**2) / (2 * prior**2) - 0.5).sum().item()
    # A sampled KL would differ from call to call.
    losses = [elbo_loss(head, q, torch.randn(6, 4), torch.zeros(6).long(), 6).item() for _ in range(3)]
    assert losses == pytest.approx([expected] * 3, rel=1e-5)


@pytest.mark.parametrize("make", [PointQ, lambda means: MeanFieldQ(means, [1e-6, 1e-6])], ids=["map", "meanfield"])
def test_minibatch_losses_average_to_the_full_loss(make):
    q, features, labels = make(random_weights(HEAD)), torch.randn(60, 4), torch.randint(3, (60,))

    def average(total):
        parts = minibatches(len(labels), 15, 4, labels.device)
        return torch.stack([elbo_loss(HEAD, q, features[rows], labels[rows], total) for rows in parts]).mean()

    full = elbo_loss(HEAD, q, features, labels, 60).item()
    assert average(60).item() == pytest.approx(full, rel=1e-5)
    assert average(15).item() != pytest.approx(full, rel=1e-2)


@torch.no_grad()
def test_frozen_noise_and_training_noise_match_real_weight_draws_through_the_pyro_model():
    q, image = MeanFieldQ(random_weights(HEAD), [0.5, 0.4]), torch.randn(1, 4)

    def moments(logits):
        return torch.cat([logits, (logits - drawn.mean(0)).square()], 1)

    def worst(logits):
        return z_scores(moments(drawn), moments(logits).mean(0)).max()

    def draw():
        return pyro.poutine.replay(HEAD, pyro.poutine.trace(q).get_trace())(image)

    with pyro.validation_enabled(False):
        drawn = torch.cat([draw() for _ in range(1500)])
    assert worst(q.freeze(HEAD, 50_000)(image)[:, 0]) < 4
    assert worst(HEAD(image.expand(50_000, -1), affine=q.affine)) < 4
    assert worst(MeanFieldQ(q.weights(), [0.25, 0.4]).freeze(HEAD, 50_000)(image)[:, 0]) > 4


@torch.no_grad()
def test_for_one_image_a_frozen_draw_is_the_pyro_model_at_some_weights():
    q, image = MeanFieldQ(random_weights(HEAD), [0.5, 0.4]), torch.randn(1, 4)
    posterior = q.freeze(HEAD, 3)
    for draw, logits in enumerate(posterior(image)):
        weights, hidden = [], image[0]
        for layer, ((mean, bias), scale) in enumerate(zip(q.weights(), (0.5, 0.4), strict=True)):
            # The mean of the weights, given that the pre-activation is this many deviations from its own.
            shift = scale * posterior.layers[layer].noise[draw] / (hidden.square().sum() + 1).sqrt()
            weights.append((mean + hidden.outer(shift), bias + shift))
            hidden = (hidden @ weights[-1][0] + weights[-1][1]).relu()
        torch.testing.assert_close(logits, model_logits(HEAD, weights, image))


def test_a_lower_temperature_gives_a_narrower_posterior():
    cold, warm = (fitted(quick(MeanField, temperature=t, min_steps=60))[0].layers[0] for t in (0.01, 1.0))
    assert cold.weight_variance.median() < warm.weight_variance.median() / 2
