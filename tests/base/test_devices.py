"""One code path for every device. The meta device stands in for a GPU: mixing it with the CPU is an error."""

import numpy as np
import pyro
import pytest
import torch
from pyro.infer.autoguide import AutoNormal
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pyroset
from pyroset import PyrosetError
from pyroset.base.devices import mixed_precision, resolve_device, to_device, worker_device
from pyroset.base.torch_state import seeded
from pyroset.data.synthesis import SYMMETRIES, Synthesiser
from pyroset.guides import MeanField, PyroGuide
from pyroset.guides.base import GUIDES
from pyroset.guides.dropout import ConcreteMasks, DropoutQ, Masks, _mask, frozen_layers
from pyroset.guides.head import NetworkHead
from pyroset.guides.meanfield import MeanFieldQ
from pyroset.guides.variational import PointQ
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.decision import decide
from pyroset.predictive.marginal import marginalise
from pyroset.training.recipes import HeadTask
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
    model = pyroset.load(request.getfixturevalue(run), device="cpu")
    model.networks.to(META)
    pixels = model.encoder.on_device(bars(5)[0][..., None])
    with OneDevice():  # a meta tensor has no values, so any host synchronisation would raise
        class_head, set_head, scores, *_ = model.marginals(model.encoder.encode(pixels))
        decision = decide(class_head, set_head, Calibration(torch.zeros(9, device=META), 0.1))
    assert {x.device for x in (*decision.values(), scores)} == {META}


@pytest.mark.parametrize("run", ["robust_run", "paper_run"])
def test_the_whole_decision_is_one_graph_for_any_batch_size(run, request):
    model = pyroset.load(request.getfixturevalue(run), device="cpu")

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.networks = model.networks

        def forward(self, pixels):
            class_head, set_head, *_ = model.marginals(model.encoder(pixels))
            return decide(class_head.in_float64(), set_head.in_float64(), model.conformal)["probs"]

    pixels = torch.from_numpy(bars(200)[0][..., None])
    graph = torch.export.export(Whole(), (pixels[:5],), dynamic_shapes=({0: torch.export.Dim("images")},)).module()
    np.testing.assert_allclose(graph(pixels), model.predict(pixels).probs, atol=1e-5)


@pytest.mark.parametrize("kind", ["point", "dropout", "meanfield"])
def test_training_and_freezing_stay_on_the_device(kind):
    head, features = NetworkHead((300, 8, 3), 1.0), torch.zeros(5, 300, device=META)
    with OneDevice():
        weights = head.initial_weights(META)
        q = {
            "point": PointQ(weights),
            "dropout": DropoutQ(weights, [ConcreteMasks(300, 0.5, 1, 1).to(META), Masks(8, 0.25).to(META)]),
            "meanfield": MeanFieldQ(weights, [1, 1]),
        }
        with pyro.validation_enabled(False):
            model = pyro.poutine.replay(head, pyro.poutine.trace(q[kind]).get_trace())
            model(features, torch.zeros(5, dtype=torch.int64, device=META), 50, q[kind].affine).sum().backward()
        posterior = (
            q[kind].freeze(head, 4)
            if kind == "meanfield"
            else head.assemble(frozen_layers(weights, [0.5, 0.75], 4), "independent")
        )
        assert marginalise(posterior, features).log_probs.device == META


def test_synthesis_stays_on_the_device():
    synthesiser = Synthesiser(2, ("mirror",), tuple(SYMMETRIES))
    pixels, labels = torch.zeros(16, 8, 8, 3, dtype=torch.uint8, device=META), torch.zeros(16, device=META).long()
    with OneDevice():
        assert {x.device for x in synthesiser.negatives(pixels, labels)} == {META}


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def test_auto_passes_over_mps_which_stays_available_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (resolve_device("auto").type, resolve_device("mps").type) == ("cpu", "mps")
    with pytest.raises(PyrosetError, match="cuda is not available"):
        resolve_device("cuda")


@pytest.mark.usefixtures("two_gpus")
def test_a_gpu_is_picked_by_number():
    assert [str(resolve_device(x)) for x in ("auto", "cuda:1", torch.device("cuda", 1))] == ["cuda", "cuda:1", "cuda:1"]
    for name, message in (("cuda:2", "not available"), ("cuda:", "must be"), ("cuda:x", "must be")):
        with pytest.raises(PyrosetError, match=message):
            resolve_device(name)


@pytest.mark.usefixtures("two_gpus")
def test_workers_take_the_gpus_in_turn_unless_one_is_named():
    assert [worker_device("auto", worker).index for worker in (0, 1, 2, None)] == [0, 1, 0, None]
    assert [str(worker_device(name, 0)) for name in ("cuda:1", "cpu")] == ["cuda:1", "cpu"]


def test_nothing_that_mps_gets_wrong_is_asked_of_a_device_but_cuda():
    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append((func.__name__, (kwargs or {}).get("non_blocking", False)))
            return func(*args, **kwargs or {})

    with Record():
        _mask(to_device(np.zeros((4, 4), np.float32), META), 0.5)
    assert ("_to_copy.default", False) in calls
    assert not any(name.startswith("random_") or non_blocking for name, non_blocking in calls)


@pytest.mark.parametrize("wanted", [True, False])
def test_mixed_precision_acts_on_its_own_device(monkeypatch, wanted):
    monkeypatch.setattr("pyroset.base.devices.has_fast_bfloat16", lambda _: not wanted)
    assert mixed_precision(torch.device("cuda"), wanted).device == "cuda"


def test_only_a_tiny_head_leaves_the_gpu():
    class OnGpu:
        def to(self, device):
            return device

    tiny, large = (HeadTask(OnGpu(), OnGpu(), NetworkHead((width, 128, 10))).on_best_device() for width in (256, 3136))
    assert tiny.inputs == tiny.labels == torch.device("cpu")
    assert isinstance(large.inputs, OnGpu)


@pytest.mark.cuda
@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("recipe", ["robust", "paper"])
@pytest.mark.parametrize(
    "guide",
    [*(kind() for kind in GUIDES.values()), PyroGuide(AutoNormal, last_layer=False), MeanField(prior="StudentT(3)")],
    ids=lambda guide: guide.name,
)
def test_a_model_fitted_on_cuda_predicts_alike_on_the_cpu(guide, recipe, tmp_path):
    images, labels = bars(300)
    settings = guide.but(min_steps=100, warmup=10, samples=10, svi_steps=100)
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


@pytest.mark.cuda
@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(("recipe", "encoder"), [("paper", "auto"), ("robust", "auto"), ("robust", "supervised")])
def test_a_seed_repeats_on_cuda(recipe, encoder, monkeypatch):
    monkeypatch.setenv("PYROSET_CACHE_GB", "0")
    images, labels = bars(300)
    settings = {"recipe": recipe, "encoder": encoder, "device": "cuda", "options": {"guide.min_steps": 50}}
    first, second = (pyroset.fit(images, labels, unknown=speckles(60), **settings).predict(images) for _ in range(2))
    np.testing.assert_array_equal(first.probs, second.probs)
