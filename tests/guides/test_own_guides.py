"""Guides that a user brings: any Pyro guide, or a subclass of `Guide`."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import autoguide

import pyroset
from pyroset import PyrosetError
from pyroset.guides import FitInfo, Guide, PyroGuide, fit_point
from pyroset.guides.base import GUIDES
from pyroset.training.fitting import fit_head
from tests.guides.test_samplers import START, agrees, grid_moments, sample
from tests.guides.test_score_head import task as score_task
from tests.guides.tiny import fitted, quick, task
from tests.synthetic import blobs

DATA = task()


def by_hand(model):
    def guide(inputs, labels, n_total):
        trace = pyro.poutine.block(pyro.poutine.trace(model).get_trace)(inputs, None, n_total)
        for name in trace.stochastic_nodes:
            mean = pyro.param(f"{name}_mean", torch.zeros_like(trace.nodes[name]["value"]))
            pyro.sample(name, dist.Normal(mean, 0.1).to_event(mean.dim()))

    return guide


FACTORIES = [
    autoguide.AutoNormal,
    partial(autoguide.AutoLowRankMultivariateNormal, rank=2),
    autoguide.AutoIAFNormal,
    autoguide.AutoLaplaceApproximation,
    by_hand,
]


def pyro_guide(factory, **changes):
    return quick(PyroGuide, factory=factory, **{"svi_steps": 80, "svi_learning_rate": 0.05} | changes)


@pytest.mark.parametrize("factory", FACTORIES, ids=lambda x: PyroGuide(x).name)
def test_a_pyro_guide_fits_either_head_and_leaves_the_store_as_it_was(factory):
    store = pyro.get_param_store()
    with store.scope():
        mine = pyro.param("weight0_mean", torch.tensor(7.0))
        logits = fitted(pyro_guide(factory))[0](DATA.inputs)
        set_head, _ = fit_head(pyro_guide(factory, prior_scale=16.0), score_task(400), 50, 0)
        assert dict(store.items()) == {"weight0_mean": mine}
    assert (logits.softmax(2).mean(0).argmax(1) == DATA.labels).float().mean() > 0.9
    assert len(logits.unique(dim=0)) == 8
    assert set_head.layers[0].log_weight.exp().mean(0).argmax() == 2


def test_it_aims_at_the_posterior_and_temperature_narrows_it():
    def draws(temperature):
        settings = START | {"batch_size": 4, "svi_steps": 400, "svi_learning_rate": 0.1, "temperature": temperature}
        return sample(PyroGuide(autoguide.AutoMultivariateNormal, **settings), 400)[0]

    warm = draws(1.0)
    assert agrees(warm, *grid_moments(), allowance=0.15)
    assert not agrees(warm, *grid_moments(likelihood_weight=0.25), allowance=0.15)
    assert draws(0.1)[..., 1].std() < 0.7 * warm[..., 1].std()


def test_it_may_span_the_whole_network_also_where_modules_keep_their_own_parameters():
    with pyro.settings.context(module_local_params=True):
        posterior, _ = fitted(pyro_guide(autoguide.AutoNormal, last_layer=False))
    assert [layer.sizes["draws"] for layer in posterior.layers] == [8, 8]
    assert (posterior(DATA.inputs).mean(0).argmax(1) == DATA.labels).float().mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"factory": "AutoNormal"}, "factory must make a guide"),
        ({"factory": autoguide.AutoNormal(print)}, "factory must make a guide"),
        ({"factory": lambda model: None}, "must return a Pyro guide"),
        ({"factory": lambda model: lambda *_: None}, r"must sample the site 'weight0', of shape \[8, 3\]"),
        ({"factory": autoguide.AutoNormal, "svi_learning_rate": 1e30}, "lower guide.svi_learning_rate"),
    ],
)
def test_a_mistake_is_named_and_the_store_is_still_clean(settings, cause):
    with pytest.raises(PyrosetError, match=cause):
        fitted(pyro_guide(**settings))
    assert not list(pyro.get_param_store().keys())


@pytest.fixture
def jitter():
    @dataclass(frozen=True, kw_only=True)
    class Jitter(Guide):
        noise: dist.Distribution = dist.Normal(0, 0.02)  # noqa: RUF009

        def fit(self, head, inputs, labels, draws):
            weights, losses = fit_point(self, head, inputs, labels)
            drawn = [[(w + self.noise.sample(w.shape), b) for w, b in weights] for _ in range(draws)]
            return head.freeze(drawn, "independent"), FitInfo(losses, head.point(weights))

    yield Jitter
    del GUIDES["Jitter"]


@pytest.mark.usefixtures("quiet")
def test_a_model_opens_and_is_diagnosed_where_its_guides_were_never_defined(jitter, tmp_path):
    features, labels = blobs(150)
    guides = {"guide": jitter(min_steps=40), "set_guide": pyro_guide(lambda model: autoguide.AutoNormal(model))}
    model = pyroset.fit(features, labels, encoder="none", draws=12, device="cpu", **guides)
    model.save(tmp_path / "model.safetensors")
    np.savez(tmp_path / "data.npz", features, labels, model.predict(features).probs)
    script = """
import numpy as np, pyroset
model, (features, labels, probs) = pyroset.load("model.safetensors", device="cpu"), np.load("data.npz").values()
np.testing.assert_array_equal(model.predict(features).probs, probs)
print(*(head["guide"] for head in pyroset.diagnose(model, features, labels)["heads"].values()))
print(*model.to_arviz(features, labels, head="set").prior.data_vars)
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert said.stdout == "Jitter pyro\nweight slope gain bias\n", said.stderr


def test_a_subclass_that_returns_something_else_is_told_what(jitter, monkeypatch):
    monkeypatch.setattr(jitter, "fit", lambda *_: [torch.zeros(3)])
    with pytest.raises(PyrosetError, match=r"must return head\.freeze"):
        fitted(jitter())
