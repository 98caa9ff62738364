import csv
import json

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pyroset
from pyroset import PyrosetError, PyrosetWarning

DIGITS, NUMBERS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(NUMBERS))
KNOWN, NEW = ORDER[NUMBERS[ORDER] < 6], ORDER[np.isin(NUMBERS[ORDER], (6, 7))]
TRAIN, POOL = KNOWN[:680], np.r_[KNOWN[680:1080], NEW[:100]]
QUICK = {"encoder": "none", "guide": "map", "draws": 2, "options": {"guide.min_steps": 60, "recipe.set_aside": False}}


@pytest.fixture(scope="module")
def model():
    return pyroset.fit(DIGITS[TRAIN], NUMBERS[TRAIN], **QUICK)


def test_it_counts_flags_and_groups_the_unknowns(model):
    found = model.survey(DIGITS[POOL])
    assert found.share_interval[0] <= 0.2 <= found.share_interval[1] < found.share_interval[0] + 0.15
    assert (found.flagged >= 400).sum() >= 85
    assert (found.flagged < 400).mean() < 0.15
    for number in (6, 7):
        (group,) = (x for x in found.groups[:2] if NUMBERS[POOL[x[0]]] == number)
        assert (NUMBERS[POOL[group]] == number).sum() >= 0.85 * max(len(group), (NUMBERS[POOL] == number).sum())
    assert [x.tolist() for x in found.groups] == [x.tolist() for x in model.group_unknowns(DIGITS[POOL])]
    assert np.flatnonzero(found.to_frame().flagged).tolist() == found.flagged.tolist()
    assert not found.is_exact


def test_images_that_it_was_fitted_on_count_in_no_figure_and_keep_their_rows(model):
    alone, found = (model.survey(DIGITS[x]) for x in (POOL, np.r_[TRAIN[:50], POOL]))
    assert (found.share, (found.flagged - 50).tolist()) == (alone.share, alone.flagged.tolist())
    assert found.to_frame().left_out.tolist() == ["fitted on"] * 50 + [""] * 500


def test_copies_count_once(model):
    alone, found = (model.survey(DIGITS[x]) for x in (POOL, np.r_[POOL, [POOL[-1]] * 200]))
    assert (found.share, found.n_images, found.flagged.tolist()) == (alone.share, 500, alone.flagged.tolist())
    assert found.to_frame().left_out.tolist() == [""] * 500 + ["copied"] * 200


def test_calibration_images_are_blamed_only_if_more_could_help(model):
    known = DIGITS[KNOWN[680:1080]]
    found = model.survey(known[model.predict(known).p_value > 0.05])
    assert (len(found.flagged), found.limit) == (0, None)
    assert found.fewest > 1


def test_too_few_calibration_images_are_not_taken_for_no_unknowns(model):
    few = model.calibrate(DIGITS[KNOWN[680:719]], reject_rate=0.05)
    with pytest.warns(PyrosetWarning, match=r"39 calibration images can flag no fewer than 51 of 203.*needs \d+"):
        found = few.survey(DIGITS[np.r_[KNOWN[800:1000], NEW[:3]]])
    assert found.is_exact
    assert not len(found.flagged)


@pytest.mark.parametrize(
    ("rows", "fdr", "cause"),
    [(POOL[:0], 0.1, "holds no image"), (TRAIN[:9], 0.1, "9 fitted on"), (POOL, 10, "between 0 and 1")],
)
def test_refusals(model, rows, fdr, cause):
    with pytest.raises(PyrosetError, match=cause):
        model.survey(DIGITS[rows], fdr=fdr)


def test_the_command_gives_the_same(model, cli, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    np.save(pool := tmp_path / "pool.npy", images := DIGITS[np.r_[TRAIN[:1], POOL]])
    printed = json.loads(cli("survey", path, pool, "--json", "--out", tmp_path / "rows.csv").stdout)
    found, rows = model.survey(images), list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8").splitlines()))
    assert (printed["share"], printed["fitted_on"]) == (found.share, 1)
    assert printed["flagged"] == [x["source"] for x in rows if x["flagged"] == "true"]
    assert (len(printed["flagged"]), rows[0]["p_value"]) == (len(found.flagged), "")
    assert f"Flagged: {len(found.flagged)}," in cli("survey", path, pool).stdout
