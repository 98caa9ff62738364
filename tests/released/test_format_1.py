"""Files written by release 0.1, from synthetic features and images. They must open, whole, for ever."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyroset

HERE = Path(__file__).parent / "format-1"
EXPECTED = json.loads((HERE / "expected.json").read_text())
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_model_predicts_as_it_did(name):
    case = EXPECTED[name]
    model = pyroset.load(HERE / name, device="cpu")
    prediction = model.predict(np.array(case["inputs"], case["dtype"]))
    assert model.classes == case["classes"]
    for field, values in case["prediction"].items():
        if field in ("label", "verdict", "class_index"):
            assert getattr(prediction, field).tolist() == values
        else:
            np.testing.assert_allclose(getattr(prediction, field), values, rtol=1e-4, atol=1e-4, err_msg=field)


def test_a_released_run_serves_every_command(cli, tmp_path):
    run = shutil.copytree(HERE / "run", tmp_path / "run")
    saved = json.loads((run / "metrics.json").read_text())
    evaluated = json.loads(cli("evaluate", run, "--json").stdout)
    assert evaluated["known"] == pytest.approx(saved["known"])
    cli("diagnose", run)
    assert "across" in (run / "report.html").read_text(encoding="utf-8")
    np.save(tmp_path / "pool.npy", np.array(EXPECTED["run"]["inputs"], np.uint8))
    cli("suggest", run, tmp_path / "pool.npy", "--count", "2", "--out", tmp_path / "labels.csv")
    assert len((tmp_path / "labels.csv").read_text(encoding="utf-8-sig").splitlines()) == 3
