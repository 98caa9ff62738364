import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from pyroset import PyrosetError
from pyroset.guides import MAP, Laplace, MeanField
from pyroset.guides.head import NetworkHead
from pyroset.training.settings import Settings
from tests.guides.tiny import fitted, quick

MIXTURE = dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), dist.Normal(torch.zeros(2), torch.tensor([0.1, 1])))


def test_a_weight_is_its_layers_scale_times_a_draw_of_the_prior():
    head = MAP(prior_scale=2.0, prior="StudentT(df=3, scale=2)").under_prior(NetworkHead((400, 20)))
    site = pyro.poutine.trace(head).get_trace(torch.zeros(1, 400)).nodes["weight0"]
    values, expected = site["value"].flatten(), stats.t(3, scale=2 * 2 / 20)
    assert site["fn"].log_prob(site["value"]).item() == pytest.approx(expected.logpdf(values).sum(), rel=1e-4)
    assert stats.kstest(values, expected.cdf).pvalue > 0.01 > stats.kstest(values, stats.norm(0, 0.2).cdf).pvalue


def test_a_normal_prior_of_any_width_suits_laplace():
    wide = fitted(quick(Laplace, prior_scale=1.0, prior=dist.Normal(0.0, 2.0)))[0]
    assert torch.equal(wide.layers[-1].weight, fitted(quick(Laplace, prior_scale=2.0))[0].layers[-1].weight)
    with pytest.raises(PyrosetError, match="needs a normal prior about zero"):
        Laplace(prior="Normal(1, 2)")


def test_a_prior_is_an_option_and_is_saved_as_text():
    saved = Settings.of("meanfield", options=["guide.prior=Laplace(0, 0.5)"]).to_json()
    assert saved["guide"]["prior"] == saved["set_guide"]["prior"] == "Laplace(loc=0, scale=0.5)"
    assert Settings.from_json(saved).to_json() == saved


def test_a_mixture_is_fitted_and_saved_by_name():
    assert fitted(guide := quick(MeanField, prior=MIXTURE))[0].draws == 8
    assert guide.to_json()["prior"] == "MixtureSameFamily"


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        ("Gamma(1, 1)", "whole real line"),
        (dist.Poisson(1.0), "whole real line"),
        (dist.Normal(torch.zeros(2), 1), "of one number"),
        (dist.StudentT, "of one number"),
        ("StudentT", "with its numbers"),
        ("StudentT(", "with its numbers"),
        ("StudentT()", "df"),
        ("StudentT(-1)", "df"),
        ("enable_validation(0)", "no such distribution"),
        ("Normal(0, abs(1))", "with its numbers"),
    ],
)
def test_a_bad_prior_is_refused_with_its_cause(prior, cause):
    with pytest.raises(PyrosetError, match=cause):
        MAP(prior=prior)
