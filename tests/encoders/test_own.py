"""The caller's own network as the encoder."""

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch import nn

import pyroset
from pyroset import PyrosetError
from pyroset.base.torch_state import seeded
from pyroset.data.pixels import Frame
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.own import Own
from tests.encoders.tiny import QUICK, noise
from tests.synthetic import bars

pytestmark = pytest.mark.usefixtures("quiet")
GREY = TypicalShape(12, 12, 1, 1, False)


def network(seed=0, activation=nn.ReLU, channels=1):
    with seeded(seed):
        layers = nn.Conv2d(channels, 8, 3), nn.BatchNorm2d(8), activation(), nn.Dropout(), nn.AdaptiveAvgPool2d(3)
        return nn.Sequential(*layers, nn.Flatten())


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


@pytest.fixture
def saved(tmp_path):
    model = pyroset.fit(*bars(90), encoder=network(), **QUICK)
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


def test_the_weights_come_back_into_a_fresh_module_which_is_left_as_it_was(saved):
    (model, path), (images, labels), fresh = saved, bars(30, seed=1), network(seed=1).double()
    before = {name: tensor.clone() for name, tensor in fresh.state_dict().items()}
    prediction = pyroset.load(path, encoder=fresh).predict(images)
    np.testing.assert_array_equal(prediction.probs, model.predict(images).probs)
    assert (np.array(model.classes)[prediction.known_probs.argmax(1)] == labels).mean() > 0.9
    assert fresh.training
    assert all(x.requires_grad for x in fresh.parameters())
    torch.testing.assert_close(fresh.state_dict(), before, rtol=0, atol=0)
    with safe_open(path, "pt") as file:
        assert torch.equal(file.get_tensor("encoder.network.0.weight"), network()[0].weight)


def test_loading_needs_the_same_architecture_and_says_so(saved, cli, robust_run, bars_file):
    _, path = saved
    for module, cause in [
        (None, r"pyroset\.load\(path, encoder=module\)"),
        (network()[:1], "is not the Sequential that was fitted: Unexpected key"),
        (network(activation=nn.Tanh), "computes other features"),
        (network, "must be a torch.nn.Module; got function"),
    ]:
        with pytest.raises(PyrosetError, match=cause):
            pyroset.load(path, encoder=module)
    assert "open it in Python" in cli("predict", path, bars_file, code=1).stderr
    with pytest.raises(PyrosetError, match="holds its own encoder, autoencoder"):
        pyroset.load(robust_run, encoder=network())


def test_the_module_gets_pixels_in_0_to_1_and_may_name_its_views():
    encoder = Own.for_data(Lambda(lambda x: {"pixels": x.view(len(x), -1), "map": 2 * x}), GREY, None)
    pixels = torch.tensor(noise(3, 12, 12, 1))
    features, patches = encoder.with_patches(pixels)
    expected = {"pixels": pixels.flatten(1) / 255, "map": (2 * (pixels / 255)).mean((1, 2))}
    torch.testing.assert_close(encoder.split_views(features), expected)
    torch.testing.assert_close(patches, 2 * (pixels / 255))


@pytest.mark.parametrize(
    ("module", "shape", "size", "frame"),
    [
        (network(), GREY._replace(width=30), None, Frame(12, 30, 1)),
        (network(channels=3), GREY, None, Frame(12, 12, 3)),
        (network(channels=3), TypicalShape(3000, 4000, 4 / 3, 3, True), None, Frame(194, 258, 3)),
        (network(), GREY._replace(channels=3), None, Frame(12, 12, 1)),
        (nn.Conv2d(3, 4, 16, 16), TypicalShape(270, 480, 16 / 9, 3, True), None, Frame(272, 480, 3)),
        (Lambda(lambda x: x.view(len(x), 32 * 32)), GREY._replace(aspect=2), 32, Frame(32, 32, 1)),
    ],
)
def test_the_frame_is_the_first_that_the_module_takes(module, shape, size, frame):
    assert Own.for_data(module, shape, size).frame == frame


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: (x, None), "must return features .* a NoneType"),
        (lambda x: x.mean(), r"must return features .* shape \[\]"),
        (lambda x: x + torch.rand_like(x).mean((2, 3), keepdim=True), "other features in another batch"),
        (lambda x: x - x.mean(0), "other features in another batch"),
        (lambda x: x / 0, "not finite"),
        (lambda x: x.view(len(x), 7), r"fails on images \[N, 1, 12, 12\]"),
    ],
)
def test_an_unfit_module_is_refused_with_the_cause(function, cause):
    with seeded(0), pytest.raises(PyrosetError, match=cause):
        Own.for_data(Lambda(function), GREY, None)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x.flatten(2).transpose(1, 2),
        lambda x: x.mean((2, 3), keepdim=True).squeeze(),
        lambda x: [x[:, 20:], x[:, :20]],
    ],
    ids=["channels last", "tokens", "squeezed", "list"],
)
def test_a_map_in_any_usual_form_gives_its_mean(arrange):
    with seeded(0):
        layer, pixels = nn.Conv2d(1, 40, 4, 4), torch.tensor(noise(3, 12, 12, 1))
    expected = layer(pixels.permute(0, 3, 1, 2) / 255).mean((2, 3)).detach()
    encoder = Own.for_data(nn.Sequential(layer, Lambda(arrange)), GREY, None)
    torch.testing.assert_close(encoder.encode(pixels), expected)
    torch.testing.assert_close(encoder.encode(pixels[:1]), expected[:1])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_torchscript_fits_and_loads(tmp_path):
    images, labels = bars(60)
    model = pyroset.fit(images, labels, encoder=torch.jit.script(network()), **QUICK)
    model.save(tmp_path / "model")
    loaded = pyroset.load(tmp_path / "model", encoder=torch.jit.script(network(seed=1)))
    np.testing.assert_allclose(loaded.predict(images).probs, model.predict(images).probs, atol=1e-5)


def test_a_forward_that_a_copy_would_share_is_refused_before_it_runs():
    module = network()
    module.forward = lambda images: module[1](module[0](images))
    with pytest.raises(PyrosetError, match="forward was replaced"):
        Own.for_data(module, GREY, None)
    assert module[1].num_batches_tracked == 0
