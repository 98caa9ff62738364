import json

import numpy as np
import pytest

from pyroset.analysis.diagnostics import chains
from pyroset.base import arviz_compat
from pyroset.guides.chains import describe_chains

HEADS = {"class_head": {"guide": "nuts", "kind": "chains"}, "set_head": {"guide": "map", "kind": "point"}}


def healthy(samples=300):
    return np.random.default_rng(0).normal(size=(4, samples, 3)), np.zeros((4, samples), bool)


def finding(traces, diverging):
    numbers = describe_chains(traces, diverging)
    json.dumps(numbers, allow_nan=False)
    (only,) = chains.describe({"class_head": numbers}, HEADS).findings
    return f"{only['level']}: {only['text']} {only['advice']}"


def test_healthy_chains_pass():
    assert finding(*healthy()).startswith("ok: The class head's nuts chains agree")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda x: x + 2, "R-hat"),
        (lambda x: x * 0.1, "R-hat"),
        (lambda x: x + np.linspace(-3, 3, len(x)), "R-hat"),
        (np.zeros_like, "one never moved"),
    ],
    ids=["elsewhere", "narrower", "drifting", "stuck"],
)
def test_one_bad_quantity_in_one_chain_fires(fault, cause):
    traces, diverging = healthy()
    traces[0, :, 2] = fault(traces[0, :, 2])
    assert finding(traces, diverging).startswith(f"warning: The class head's nuts chains have not mixed ({cause}")


def test_chains_that_agree_but_are_short_fire():
    block = np.linspace(-1, 1, 8)[np.random.default_rng(0).permutation(8)]
    assert "are worth only" in finding(np.tile(block, (2, 2))[..., None], None)


def test_divergences_fire():
    traces, diverging = healthy()
    diverging[1, :3] = True
    assert "warning: The class head's nuts chains diverged 3 time(s)" in finding(traces, diverging)


def test_arviz_reads_the_saved_chains_and_finds_the_same_rhat(tmp_path):
    traces, diverging = healthy()
    diverging[2, 5] = True
    chains.save(tmp_path / "chains.nc", traces, diverging)
    arviz = arviz_compat.import_arviz()
    data = arviz.from_netcdf(tmp_path / "chains.nc")
    assert data.posterior["log_odds"].dims == ("chain", "draw", "hard_image")
    np.testing.assert_array_equal(data.posterior["mean_log_likelihood"], traces[..., 0])
    np.testing.assert_array_equal(data.sample_stats["diverging"], diverging)
    np.testing.assert_allclose(arviz.rhat(data)["log_odds"], describe_chains(traces, None)["by_quantity"]["rhat"][1:])
