import warnings
from functools import cache

import numpy as np
import pytest
import torch

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.analysis import inference_data
from pyroset.analysis.weights import mean_network, weight_draws
from pyroset.base.arviz_compat import import_arviz
from pyroset.base.torch_state import seeded
from pyroset.guides import Dropout, MeanField
from pyroset.guides.base import GUIDES
from pyroset.guides.dropout import frozen_layers
from pyroset.guides.head import NetworkHead
from pyroset.predictive.posterior import Dense, Posterior
from tests.guides.test_priors import MIXTURE
from tests.guides.tiny import fitted, quick, random_weights, z_scores
from tests.released.test_format_1 import HERE, pool_of
from tests.synthetic import blobs

FEATURES, NUMBERS = blobs(120)
LABELS = np.array(["cat", "dog", "emu"])[NUMBERS]


def fit(guide, **arguments):
    with warnings.catch_warnings(action="ignore", category=PyrosetWarning):
        return pyroset.fit(FEATURES, LABELS, encoder="none", guide=guide, draws=40, device="cpu", **arguments)


@cache
def model_of(name):
    return fit(quick(GUIDES[name]))


@pytest.mark.parametrize("name", sorted(GUIDES))
def test_both_heads_say_what_predict_says(name):
    model, labels = model_of(name), np.where(np.arange(120) < 5, "fox", LABELS)
    prediction, of_set = model.predict(FEATURES), model.to_arviz(FEATURES, labels, head="set")
    with pytest.warns(PyrosetWarning, match="left out 5 images"):
        of_class = model.to_arviz(FEATURES, labels)

    def mean(values):
        return values.mean(["chain", "draw"])

    probability = mean(of_class.posterior_predictive["probability"])
    assert probability.sel(image=7, outcome="dog") == pytest.approx(prediction.known_probs[7, 1], abs=1e-5)
    np.testing.assert_allclose(
        mean(np.exp(of_class.log_likelihood["y"])), prediction.known_probs[range(5, 120), NUMBERS[5:]], atol=1e-5
    )
    p_unknown = prediction.probs[:, -1]
    np.testing.assert_allclose(
        mean(np.exp(of_set.log_likelihood["s"])), np.where(labels == "fox", p_unknown, 1 - p_unknown), atol=1e-5
    )
    assert (of_class.posterior_predictive["y"] == of_class.observed_data["y"]).mean() > 0.6
    assert of_class.posterior.sizes["chain"] == (2 if name in ("sgld", "nuts") else 1)
    assert of_class.posterior["weight"].dims == of_class.prior["weight"].dims == ("chain", "draw", "input", "output")
    assert "position: Mahalanobis" in of_set.prior["weight"]["score"]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_summarises_and_compares():
    arviz, wide = (import_arviz(), fit(quick(Dropout, input_rate=0.8)))
    data = {"laplace": model_of("laplace").to_arviz(FEATURES, LABELS), "wide": wide.to_arviz(FEATURES, LABELS)}
    assert list(arviz.summary(data["laplace"], var_names="bias").index) == ["bias[cat]", "bias[dog]", "bias[emu]"]
    assert arviz.loo(data["laplace"], pointwise=True).pareto_k.shape == (120,)
    assert list(arviz.compare(data).index) == ["laplace", "wide"]


def test_draws_of_the_same_masks_do_not_tie_in_the_log_likelihood():
    data = model_of("dropout").to_arviz(FEATURES, LABELS, head="set")
    assert len(np.unique(data.posterior_predictive["probability"][0, :, 0, 0])) <= 16
    assert len(np.unique(data.log_likelihood["s"][0, :, 0])) == 40


def test_the_prior_is_the_one_that_the_fit_tuned():
    model = model_of("laplace")
    precision = model.provenance["facts"]["class_head"]["prior_precision"]
    assert precision != pytest.approx(128 / 2**2, rel=0.2)
    assert model.to_arviz(FEATURES, LABELS).prior["weight"].std() == pytest.approx(precision**-0.5, rel=0.03)


def test_every_layer_and_a_heteroscedastic_head_on_request():
    model = fit(quick(Dropout, input_rate=0.2), options={"recipe.heteroscedastic": True})
    posterior = model.to_arviz(FEATURES, LABELS, all_layers=True).posterior
    assert posterior["weight0"].shape == (1, 40, 6, 128)
    assert list(posterior["output"][2:4]) == ["emu", "cat noise"]
    assert list(model_of("laplace").to_arviz(FEATURES, LABELS, all_layers=True).posterior) == ["weight", "bias"]


def test_a_prior_that_was_not_saved_is_left_out_in_words():
    old, pool = pyroset.load(HERE / "runs/features"), np.load(pool_of("features"))
    cases = (old, pool, [old.classes[0]] * len(pool)), (fit(quick(Dropout, prior=MIXTURE)), FEATURES, LABELS)
    for model, features, labels in cases:
        with pytest.warns(PyrosetWarning, match="no prior group"):
            assert not hasattr(model.to_arviz(features, labels, head="set"), "prior")


def test_bad_requests_are_refused(monkeypatch):
    with pytest.raises(PyrosetError, match="'class' or 'set'"):
        model_of("map").to_arviz(FEATURES, LABELS, head="both")
    with pytest.raises(PyrosetError, match="no image of a known class"):
        model_of("map").to_arviz(FEATURES, NUMBERS)
    monkeypatch.setattr(inference_data, "MAX_VALUES", 100)
    with pytest.raises(PyrosetError, match="the limit is 100"):
        model_of("map").to_arviz(FEATURES, LABELS)


def test_the_weights_behind_dropouts_fast_layers_give_the_same_logits():
    with seeded(0):
        weights, inputs = random_weights(NetworkHead((300, 8, 3))), torch.randn(5, 300)
        posterior = Posterior(frozen_layers(weights, [0.5, 0.75], 140), "independent")
    plain = Posterior([Dense(weight=w, bias=b) for w, b in map(weight_draws, posterior.layers)], "independent")
    torch.testing.assert_close(plain(inputs), posterior(inputs), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(mean_network(posterior)(inputs), Posterior.point(weights)(inputs), atol=0.1, rtol=0.05)


def test_mean_fields_weights_have_its_variance():
    layer = fitted(quick(MeanField), draws=4000)[0].layers[-1]
    with seeded(0):
        assert z_scores((weight_draws(layer)[0] - layer.weight).square(), layer.weight_variance).max() < 4.5
