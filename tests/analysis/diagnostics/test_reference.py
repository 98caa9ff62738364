import pytest
import torch

from pyroset.analysis.diagnostics import reference
from pyroset.base.torch_state import seeded
from pyroset.guides import NUTS, MeanField
from pyroset.guides.head import NetworkHead
from pyroset.training.recipes import HeadTask
from tests.guides.test_samplers import START, X, Y


def test_distances_of_known_predictives():
    found = reference.distance(torch.tensor([[0.5, 0.5], [0.2, 0.8]]), torch.tensor([[1.0, 0.0], [0.8, 0.2]]))
    assert found == pytest.approx({"mean": 0.55, "max": 0.6, "labels_differ": 0.5, "entropy_excess": 0.34657}, abs=1e-5)


def test_laplace_lies_beyond_the_noise_of_nuts_on_a_skewed_posterior(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "_MEANFIELD", MeanField(temperature=1.0, min_steps=200, learning_rate=0.1))
    sampler = NUTS(**START, chains=2, warmup=20, samples=120, tune_prior=False)
    with seeded(0):
        numbers = reference.compare(
            sampler, HeadTask(X[:, None], Y, NetworkHead((1, 2))), X[:, None], tmp_path / "chains.nc"
        )
    guides = numbers["guides"]
    assert guides["laplace"]["mean"] > 2 * numbers["noise"]["mean"] > 0
    assert guides["laplace"]["entropy_excess"] > 0.05  # a normal at the mode of a skewed posterior is too unsure
    assert guides["meanfield"]["mean"] < guides["laplace"]["mean"]


@pytest.mark.parametrize(
    ("guide", "noise", "fires"),
    [("map", 0.01, True), ("map", 0.06, False), ("laplace", 0.01, False), ("dropout", 0.01, False)],
)
def test_only_the_runs_own_guide_fires_and_only_beyond_the_noise(guide, noise, fires):
    def away(mean):
        return {"mean": mean, "max": mean, "labels_differ": 0, "entropy_excess": 0}

    numbers = {"probes": 9, "points": 5, "available_points": 5, "chains": {"rhat": 1.0, "divergences": 0}}
    numbers |= {"noise": away(noise), "guides": {"map": away(0.1), "laplace": away(0.015)}}
    findings = reference.describe({"set_head": numbers}, {"set_head": {"guide": guide}}).findings
    advice = [x["advice"] for x in findings if x["level"] == "warning"]
    assert advice == ["If the probabilities matter, fit with --set-guide nuts."] * fires
