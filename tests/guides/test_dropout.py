from itertools import product

import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

import pyroset
from pyroset.guides.dropout import ConcreteMasks, DropoutQ, Masks, _mask, frozen_layers
from pyroset.guides.head import NetworkHead
from pyroset.guides.variational import elbo_loss
from pyroset.predictive.posterior import Bucketed, Dense, Masked, Posterior
from tests.guides.tiny import model_logits, random_weights, z_scores


def gal_objective(head, weights, keeps, features, labels, total, decay):
    """The expected scaled NLL, summed exactly over every pair of masks, plus decay(keep)·‖M‖² / 2σ²."""
    (first, first_bias), (last, last_bias) = weights
    loss = 0
    for masks in product(*(product((0.0, 1.0), repeat=width) for width in head.widths[:2])):
        z = [torch.tensor(mask) for mask in masks]
        chance = torch.cat([torch.where(x > 0, keep, 1 - keep) for x, keep in zip(z, keeps, strict=True)]).prod()
        hidden = (features * z[0] / keeps[0] @ first + first_bias).relu()
        loss += chance * total * F.cross_entropy(hidden * z[1] / keeps[1] @ last + last_bias, labels)
    for layer, ((weight, bias), keep) in enumerate(zip(weights, keeps, strict=True)):
        loss += (decay(keep) * weight.square().sum() + bias.square().sum()) / (2 * head.prior_std(layer) ** 2)
    return loss


def test_the_mean_gradient_is_that_of_gals_objective():
    head, keeps, total = NetworkHead((3, 3, 2), 1.0), [0.5, 0.75], 40
    features, labels = torch.randn(20, 3), torch.randint(2, (20,))
    q = DropoutQ([(weight, bias.abs()) for weight, bias in random_weights(head)], [Masks(3, 1 - x) for x in keeps])

    def gradient(loss):
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(q.parameters()))])

    def worst(decay):
        weights = list(zip(q.matrices, q.biases, strict=True))
        return z_scores(samples, gradient(gal_objective(head, weights, keeps, features, labels, total, decay))).max()

    samples = torch.stack([gradient(elbo_loss(head, q, features, labels, total)) for _ in range(800)])
    assert worst(lambda keep: 1 / keep) < 4
    assert worst(lambda keep: 1) > 8
    assert worst(lambda keep: keep) > 8


def test_a_learnt_rate_pays_its_entropy_in_pyros_loss():
    head, features, labels = NetworkHead((3, 4, 2), 1.0), torch.randn(20, 3), torch.randint(2, (20,))
    weights, losses = random_weights(head), []
    for temperature in (0, 1):
        torch.manual_seed(0)
        q = DropoutQ(weights, [Masks(3, 0), masks := ConcreteMasks(4, 0.2, temperature, 1)])
        losses.append(elbo_loss(head, q, features, labels, 20).item())
    entropy = 4 * torch.distributions.Bernoulli(masks.keep_prob).entropy().item()
    assert losses[0] - losses[1] == pytest.approx(entropy, abs=1e-3)


@pytest.mark.usefixtures("quiet")
def test_by_default_it_narrows_as_images_are_added():
    features, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).numpy()
    models = [pyroset.fit(features[order[:n]], labels[order[:n]], encoder="none") for n in (100, 1300)]
    few, many = (model.predict(features[order[1300:]]).mutual_information.mean() for model in models)
    assert 0 < many < few / 3


@pytest.mark.parametrize("keep", [0.1, 0.5, 0.75])
def test_training_masks_keep_the_stated_share_in_each_quarter_of_a_word(keep):
    masks = _mask(torch.empty(100_000, 4), keep)
    assert z_scores(masks, keep).max() < 4
    assert z_scores(masks[:, 1:] * masks[:, :-1], keep**2).max() < 4
    assert z_scores(masks, keep + 0.02).min() > 8


def bucketed_masks(layer):
    """[T, inputs], from the definition: draw t keeps input i when s_i·mix[t, b(i)] = 1."""
    masks = torch.full((layer.sizes["draws"], layer.sizes["inputs"]), torch.nan)
    for draw, mix in enumerate(layer.mix):
        member, sign = (x[draw // layer.sizes["buckets"]] for x in (layer.member, layer.sign))
        masks[draw, member[sign != 0]] = ((1 + sign * mix[:, None]) / 2)[sign != 0]
    return masks


@pytest.mark.parametrize(
    ("inputs", "keeps", "kinds"),
    [
        (300, [0.5, 1, 0.75], [Bucketed, Dense, Masked]),  # with padded buckets, and two groups of draws
        (300, [0.8, 1, 1], [Masked, Dense, Dense]),
        (7, [0.5, 1, 0.5], [Masked, Dense, Masked]),
        (7, [1, 1, 0.75], [Dense, Dense, Masked]),
    ],
)
@pytest.mark.parametrize("images", [1, 9])  # `Masked` has a path for few images and one for many
def test_frozen_draws_are_the_pyro_model_under_their_explicit_masks(inputs, keeps, kinds, images):
    head = NetworkHead((inputs, 6, 5, 3), 1.0)
    weights, features = random_weights(head), torch.randn(images, inputs)
    posterior = Posterior(frozen_layers(weights, keeps, 140), "independent")
    assert [type(layer) for layer in posterior.layers] == kinds
    masks = [
        bucketed_masks(x) if kind is Bucketed else x.mask if kind is Masked else torch.ones(140, 1)
        for x, kind in zip(posterior.layers, kinds, strict=True)
    ]
    logits = posterior(features)
    for draw in (0, 1, 77, 127, 128, 139):
        drawn = [(z[draw, :, None] * w / keep, b) for z, keep, (w, b) in zip(masks, keeps, weights, strict=True)]
        torch.testing.assert_close(logits[draw], model_logits(head, drawn, features), atol=1e-4, rtol=1e-4)
    assert [z.float().mean().item() for z in masks] == pytest.approx(keeps, abs=0.06)
    torch.testing.assert_close(Posterior.from_spec(posterior.spec(), posterior.state_dict())(features), logits)
