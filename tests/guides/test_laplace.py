import laplace
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pyroset.guides import MAP, Laplace
from pyroset.guides import curvature as curvatures
from pyroset.guides.curvature import FullCurvature, KroneckerCurvature
from pyroset.guides.head import NetworkHead
from pyroset.guides.last_layer import LastLayer, Normal, best_precision, subsample
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.metrics import probability_scores
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import HeadTask
from tests.guides.tiny import quick, random_weights, task


@pytest.fixture
def layer():
    head = NetworkHead((3, 4, 3), 2.0)
    features = torch.randn(50, 3)
    return LastLayer.of(head, random_weights(head), features, (features + torch.randn(50, 3)).argmax(1), None)


def covariance(curvature, precision):
    """Of the draws, exactly: they are a linear map of standard normal noise."""
    size = curvature.eigenvalues.numel()
    white = torch.eye(size).double().view(size, *curvature.eigenvalues.shape)
    root = Normal(torch.zeros(()), curvature, precision).from_white(white).flatten(1)
    return root.T @ root


def test_the_curvature_is_the_autograd_hessian_of_the_whole_pyro_model(monkeypatch):
    monkeypatch.setattr(curvatures, "_BATCH_SIZE", 16)  # several chunks
    head, features, labels = NetworkHead((3, 4, 3), 2.0), torch.randn(50, 3), torch.randint(3, (50,))
    weights = random_weights(head)
    layer, trunk = LastLayer.of(head, weights, features, labels, None), [x.double() for x in weights[0]]
    hessian = torch.autograd.functional.hessian(
        lambda theta: -head.log_joint([trunk, (theta[:-1], theta[-1])], features.double(), labels), layer.theta
    ).reshape(15, 15)
    curvature = layer.normal().curvature
    assert isinstance(curvature, FullCurvature)
    torch.testing.assert_close(covariance(curvature, layer.prior_precision).inverse(), hessian, atol=1e-4, rtol=1e-4)


def test_kronecker_draws_have_the_covariance_that_dense_algebra_gives(layer):
    inputs = F.pad(layer.hidden, (0, 1), value=1.0)
    probs = (inputs @ layer.theta).softmax(1)
    noise = torch.stack([p.diag() - p.outer(p) for p in probs]).mean(0)
    dense = torch.kron(inputs.T @ inputs, noise) + 0.7 * torch.eye(15)
    torch.testing.assert_close(covariance(KroneckerCurvature.of_linear_layer(inputs, probs), 0.7), dense.inverse())
    # It is exact when all images have the same probabilities, and only then.
    same = probs[:1].expand(50, -1)
    torch.testing.assert_close(
        covariance(KroneckerCurvature.of_linear_layer(inputs, same), 0.7),
        covariance(FullCurvature.of_linear_layer(inputs, same), 0.7),
    )
    assert not torch.allclose(covariance(FullCurvature.of_linear_layer(inputs, probs), 0.7), dense.inverse(), atol=1e-3)


def test_the_centre_is_the_mode(layer):
    def slope(theta):
        return torch.autograd.functional.jacobian(layer.log_joint, theta).norm()

    assert slope(layer.laplace(tune_prior=False)[0].theta) < 0.01 * slope(layer.theta)


def test_the_tuned_prior_maximises_the_marginal_likelihood(layer):
    layer, normal = layer.laplace(tune_prior=False, recentre=False)

    def evidence(precision):
        joint = layer.with_prior_precision(precision).log_joint(layer.theta)
        return joint + covariance(normal.curvature, precision).logdet() / 2

    best = best_precision(normal)
    assert evidence(best) > max(evidence(best * 1.1), evidence(best / 1.1))


def test_the_textbook_settings_agree_with_laplace_torch():
    data, draws = task(count=45), 20_000
    guide = quick(Laplace, tune_prior=False, recentre=False, temperature=1.0)
    posterior, info = fit_head(guide, data, draws, 0)
    weights = [(x.weight[0], x.bias[0]) for x in info.point.layers]
    mode, _ = LastLayer.of(
        NetworkHead(data.head.widths, guide.prior_scale), weights, data.inputs, data.labels, None
    ).laplace(tune_prior=False, recentre=False)
    net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    values = weights[0][0].T, weights[0][1], mode.theta[:-1].T, mode.theta[-1]
    net.load_state_dict(dict(zip(net.state_dict(), values, strict=True)))
    probes = 2 * torch.randn(20, 6)
    ours = posterior(probes).softmax(2)

    def worst(precision):
        peer = laplace.Laplace(
            net, "classification", "last_layer", "full", prior_precision=precision, last_layer_name="2"
        )
        peer.fit(DataLoader(TensorDataset(data.inputs, data.labels), 45))
        theirs = peer(probes, pred_type="glm", link_approx="mc", n_samples=draws)
        return ((ours.mean(0) - theirs).abs() / (2 * ours.var(0) / draws).sqrt()).max()

    assert worst(info.facts["prior_precision"]) < 4.5
    assert worst(2 * info.facts["prior_precision"]) > 9


def test_a_subsample_keeps_the_class_shares_and_needs_no_random_numbers():
    labels = torch.tensor([0] * 600 + [1] * 300 + [2] * 100)[torch.randperm(1000)]
    rows = subsample(labels, 50)
    assert labels[rows].bincount().tolist() == [30, 15, 5]
    assert len(rows.unique()) == 50
    assert torch.equal(rows, subsample(labels, 50))


def test_tuning_alternates_with_the_mode(layer):
    layer, normal = layer.with_prior_precision(0.1).laplace(tune_prior=True, recentre=False)
    assert layer.prior_precision == pytest.approx(best_precision(normal), rel=0.25)
    assert torch.autograd.functional.jacobian(layer.log_joint, layer.theta).norm() < 0.05


@pytest.mark.parametrize("classes", [10, 40])
def test_on_ten_rows_a_class_it_is_calibrated_as_the_map_is_and_the_textbook_is_not(classes):
    labels = torch.arange(40 * classes) % classes
    features = (torch.randn(classes, 64)[labels] + torch.randn(len(labels), 64)) / 2**0.5
    n = 10 * classes
    data = HeadTask(features[:n], labels[:n], NetworkHead((64, 128 if classes > 10 else 48, classes)))

    def scores(guide):
        probs = marginalise(fit_head(guide.but(min_steps=200), data, 40, 0)[0], features[n:]).probs
        return probability_scores(probs.numpy(), labels[n:].numpy())

    at_map = scores(MAP())
    assert scores(Laplace())["ece"] < at_map["ece"] + 0.03
    assert scores(Laplace(recentre=False, temperature=1.0, tune_prior=False))["nll"] > at_map["nll"] + 1


def test_a_heteroscedastic_layer_has_the_fisher_information_of_its_own_likelihood():
    head = NetworkHead((2, 3), heteroscedastic=True)
    layer = LastLayer.of(head, random_weights(head), torch.randn(1, 2), torch.zeros(1).long())

    def cross_entropy(theta):
        logits = head.logits([(theta[:-1], theta[-1])], layer.hidden)
        return -(logits.softmax(1).detach() * logits.log_softmax(1)).sum()

    expected = torch.autograd.functional.hessian(cross_entropy, layer.theta).reshape(18, 18) + torch.eye(18)
    torch.testing.assert_close(covariance(layer.normal().curvature, 1.0).inverse(), expected)
