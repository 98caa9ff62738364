from dataclasses import dataclass

import pytest
import torch

from pyroset.analysis.fidelity import Predictive, against_nuts, distance
from pyroset.guides import MAP, NUTS, Laplace, MeanField
from pyroset.guides.head import NetworkHead
from pyroset.training.recipes import HeadTask
from tests.guides.test_samplers import START, X, Y
from tests.guides.tiny import quick, task


def test_distances_of_known_predictives():
    guide = Predictive(torch.tensor([[0.5, 0.5], [0.2, 0.8]]), torch.full((2, 2), 0.01))
    found = distance(guide, Predictive(torch.tensor([[1.0, 0.0], [0.8, 0.2]]), torch.full((2, 2), 0.04)))
    expected = {"mean": 0.55, "max": 0.6, "labels_differ": 0.5, "entropy_excess": 0.34657, "spread_ratio": 0.5}
    assert found == pytest.approx(expected, abs=1e-5)


def test_on_a_skewed_posterior_the_textbook_laplace_lies_beyond_the_noise_of_nuts():
    training = START | {"learning_rate": 0.005}
    guides = {"map": MAP(**training), "textbook": Laplace(**training, recentre=False), "laplace": Laplace(**training)}
    sampler = NUTS(**training, chains=2, warmup=20, samples=120)
    numbers, _ = against_nuts(sampler, guides, HeadTask(X[:, None], Y, NetworkHead((1, 2))), X[:, None], 0)
    found = numbers["guides"]
    assert found["textbook"]["mean"] > numbers["noise"]["mean"] > 0
    assert found["textbook"]["entropy_excess"] > 0.05  # a normal at the mode of a skewed posterior is too unsure
    assert found["laplace"]["mean"] < found["textbook"]["mean"]
    assert found["map"]["spread_ratio"] == 0 < 0.7 < found["laplace"]["spread_ratio"] < 1.4


@pytest.mark.parametrize(("prior", "precision"), [(None, 5.0), ("StudentT(3)", None)])
def test_every_guide_gets_the_samplers_model_prior_and_examples_at_temperature_one(prior, precision):
    seen = []

    @dataclass(frozen=True, kw_only=True)
    class Spy(MeanField):
        def fit(self, head, inputs, labels, draws):
            seen.append(
                (head.widths, head.prior_std(0) ** -2, type(head.prior).__name__, len(labels), self.temperature)
            )
            raise RuntimeError("no result")

    guides = {"wide": Spy(prior_scale=99, temperature=0.1), "narrow": Spy(prior_scale=0.1, prior="Cauchy(0, 1)")}
    numbers, _ = against_nuts(quick(NUTS, max_points=30, prior=prior), guides, task(), task().inputs, 0, precision)
    assert seen == [((8, 3), pytest.approx(precision or 2), "StudentT" if prior else "NoneType", 30, 1)] * 2
    assert numbers["prior_precision"] == pytest.approx(precision or 2)
    assert list(numbers["failures"]) == list(guides)
