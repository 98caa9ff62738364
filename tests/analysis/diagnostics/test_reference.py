import pytest

from pyroset.analysis.diagnostics import reference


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
