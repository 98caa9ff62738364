"""One code path for every device. The meta device stands in for a GPU: mixing it with the CPU is an error."""

import copy
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pyroset
from pyroset import PyrosetError
from pyroset.base.devices import reproducible, resolve_device, seeded
from pyroset.data.synthesis import TURNS, Synthesiser
from pyroset.guides.base import guide_types
from pyroset.guides.dropout import DropoutQ, freeze
from pyroset.guides.head import Head
from pyroset.guides.meanfield import MeanFieldQ
from pyroset.guides.variational import Point, initial_weights
from pyroset.predictive.prediction import marginalise
from tests.synthetic import bars, speckles

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA refuses: an operation on tensors of two devices, scalars and indices aside."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.dim()]
        if func not in (torch.ops.aten.index.Tensor, torch.ops.aten.copy_.default):
            assert len({x.device for x in tensors}) <= 1, f"{func} mixes devices"
        return func(*args, **kwargs or {})


def test_the_check_catches_a_tensor_made_on_the_wrong_device():
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, 2, device=META) @ torch.ones(2, 2)


@pytest.mark.parametrize("run", ["robust_run", "paper_run"])
def test_prediction_stays_on_the_device_and_never_waits_for_it(run, request):
    network = copy.deepcopy(pyroset.load(request.getfixturevalue(run), device="cpu")._network).to(META)
    pixels = network.encoder.on_device(bars(5)[0][..., None])
    with OneDevice():  # a meta tensor has no values, so any host synchronisation would raise
        assert network(network.encoder.encode(pixels)).device == META


@pytest.mark.parametrize("kind", ["point", "dropout", "meanfield"])
def test_training_and_freezing_stay_on_the_device(kind):
    head, features = Head((300, 8, 3), 1.0), torch.zeros(5, 300, device=META)
    with OneDevice():
        weights = initial_weights(head, META)
        q = {
            "point": Point(weights),
            "dropout": DropoutQ(weights, [0.5, 0.75]),
            "meanfield": MeanFieldQ(weights, [1, 1]),
        }
        with pyro.validation_enabled(False):
            model = pyro.poutine.replay(head, pyro.poutine.trace(q[kind]).get_trace())
            model(features, torch.zeros(5, dtype=torch.int64, device=META), 50, q[kind].affine).sum().backward()
        posterior = q[kind].freeze(4) if kind == "meanfield" else freeze(weights, [0.5, 0.75], 4)
        assert marginalise(posterior, features).device == META


def test_synthesis_stays_on_the_device():
    synthesiser = Synthesiser(2, ("mirror",), tuple(TURNS))
    pixels, labels = torch.zeros(16, 8, 8, 3, dtype=torch.uint8, device=META), torch.zeros(16, device=META).long()
    with OneDevice():
        assert {x.device for x in synthesiser.negatives(pixels, labels)} == {META}


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(PyrosetError, match="cuda is not available"):
        resolve_device("cuda")


def test_tf32_is_off_only_while_we_compute():
    before = torch.backends.cudnn.conv.fp32_precision
    with reproducible(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"


@pytest.mark.cuda
@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("recipe", ["robust", "paper"])
@pytest.mark.parametrize("guide", guide_types().values())
def test_a_model_fitted_on_cuda_predicts_alike_on_the_cpu(guide, recipe, tmp_path):
    images, labels = bars(300)
    settings = replace(guide(min_steps=100), **{"warmup": 10, "samples": 10} if hasattr(guide, "chains") else {})
    state = torch.cuda.get_rng_state()
    model = pyroset.fit(images, labels, unknown=speckles(60), guide=settings, recipe=recipe, device="cuda")
    assert torch.equal(torch.cuda.get_rng_state(), state)
    model.save(tmp_path / "model.safetensors")
    there, here = model.predict(images), pyroset.load(tmp_path / "model.safetensors", device="cpu").predict(images)
    assert (there.known_probs.argmax(1) == np.arange(300) % 3).mean() > 0.9
    np.testing.assert_allclose(there.probs, here.probs, atol=1e-4)


@pytest.mark.cuda
def test_a_model_fitted_on_the_cpu_predicts_alike_on_cuda(model, robust_run):
    images = bars(500, seed=3)[0]
    with seeded(0, torch.device("cuda")):
        there = pyroset.load(robust_run, device="cuda").predict(images)
    np.testing.assert_allclose(there.probs, model.predict(images).probs, atol=1e-4)
