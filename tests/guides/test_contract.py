"""What every guide promises. A new guide is picked up by being a subclass of `Guide`."""

import json
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pyro
import pytest
import torch

from pyroset import PyrosetError
from pyroset.guides.base import GUIDES, as_guide
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import check_chains
from pyroset.training.fitting import fit_head
from tests.guides.tiny import fitted, quick, task

pytestmark = pytest.mark.parametrize("name", sorted(GUIDES))
DATA = task()


@cache
def first_fit(name):
    return fitted(quick(GUIDES[name]))


def test_the_name_gives_the_default_settings(name):
    assert as_guide(name) == GUIDES[name]()


def test_shapes_and_kind(name):
    posterior, info = first_fit(name)
    assert posterior(DATA.inputs).shape == (posterior.draws, 90, 3)
    assert posterior.widths == info.point.widths == DATA.head.widths
    assert posterior.draws <= 8
    assert (posterior.draws == 1) == (posterior.kind == "point")
    assert (info.point.kind, info.point.draws) == ("point", 1)
    assert (info.traces is not None) == (posterior.kind == "chains")
    assert info.traces is None or info.traces.shape[:2] == (posterior.chains, 6)
    assert not list(posterior.parameters())
    assert not posterior(DATA.inputs).requires_grad


def test_it_learns_and_its_draws_differ(name):
    posterior, info = first_fit(name)
    logits = posterior(DATA.inputs)
    assert (logits.softmax(2).mean(0).argmax(1) == DATA.labels).float().mean() > 0.9
    assert np.isfinite(info.losses).all()
    assert len(logits.unique(dim=0)) > posterior.draws / 2


def test_the_seed_decides_the_draws_and_no_global_state_changes(name):
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    logits, guide = first_fit(name)[0](DATA.inputs), quick(GUIDES[name])
    torch.rand(3)  # the caller's state differs from the first fit's
    before, validating = state(), pyro.distributions.is_validation_enabled()
    again, other = (fitted(guide, seed=seed)[0](DATA.inputs) for seed in (0, 1))
    assert torch.equal(again, logits)
    assert not torch.allclose(other, logits, atol=1e-3)
    assert state() == before
    assert pyro.distributions.is_validation_enabled() == validating
    assert not list(pyro.get_param_store().keys())


def test_a_row_gets_the_same_logits_alone_in_any_order_and_in_any_mode(name):
    posterior, _ = first_fit(name)
    logits, order = posterior(DATA.inputs), torch.randperm(90)
    torch.testing.assert_close(posterior.eval()(DATA.inputs[order]), logits[:, order], atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(posterior.train()(DATA.inputs[7:8]), logits[:, 7:8], atol=1e-4, rtol=1e-5)


def test_spec_and_tensors_rebuild_it(name):
    posterior, _ = first_fit(name)
    rebuilt = Posterior.from_spec(json.loads(json.dumps(posterior.spec())), posterior.state_dict())
    assert (rebuilt.kind, rebuilt.chains) == (posterior.kind, posterior.chains)
    assert torch.equal(rebuilt(DATA.inputs), posterior(DATA.inputs))


def test_one_class_is_certain_and_raises_no_alarm(name):
    posterior, info = fitted(quick(GUIDES[name]), classes=1)
    marginal = marginalise(posterior, DATA.inputs)
    np.testing.assert_array_equal(marginal.probs, np.ones((90, 1)))
    np.testing.assert_array_equal(marginal.mc_error, 0)
    check_chains("class_head", as_guide(name), replace(info, diverging=None))  # a warning would be an error


def test_a_loss_that_is_not_finite_is_a_clear_error(name):
    with pytest.raises(PyrosetError, match=f"the {name} guide's loss is not finite; lower guide.learning_rate"):
        fitted(quick(GUIDES[name], learning_rate=1e30))


def test_labels_that_would_broadcast_are_refused(name):
    with pytest.raises(PyrosetError, match="labels must have shape"):
        fit_head(quick(GUIDES[name]), replace(DATA, labels=DATA.labels[:, None]), 8, 0)


def test_bad_settings_are_refused_by_name(name):
    for key, value in (("prior_scale", 0), ("learning_rate", float("nan")), ("epochs", 1.5), ("batch_size", 0)):
        with pytest.raises(PyrosetError, match=key):
            GUIDES[name](**{key: value})


def test_a_heteroscedastic_head_learns_and_is_rebuilt(name):
    noisy = replace(DATA, head=replace(DATA.head, heteroscedastic=True))
    posterior, info = fit_head(quick(GUIDES[name]), noisy, 8, 0)
    rebuilt = Posterior.from_spec(posterior.spec(), posterior.state_dict())
    assert posterior.widths == info.point.widths == (6, 8, 6, 3)
    assert (marginalise(rebuilt, DATA.inputs).probs.argmax(1) == DATA.labels).float().mean() > 0.9


def test_another_prior_changes_the_fit_or_is_refused_in_words(name):
    if name == "laplace":
        with pytest.raises(PyrosetError, match=r"laplace guide needs a normal prior about zero, not StudentT\(df=2"):
            quick(GUIDES[name], prior="StudentT(2)")
        return
    logits = fitted(quick(GUIDES[name], prior=pyro.distributions.StudentT(2.0)))[0](DATA.inputs)
    assert (logits.softmax(2).mean(0).argmax(1) == DATA.labels).float().mean() > 0.9
    assert not torch.allclose(logits, first_fit(name)[0](DATA.inputs), atol=1e-2)
