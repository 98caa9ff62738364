import csv

import numpy as np
import pytest

import pyroset
from pyroset import PyrosetWarning
from pyroset.sklearn import OpenSetEstimator

KINDS = 3 * np.random.default_rng(0).normal(size=(4, 24))
VARIETIES = KINDS[:, None] + np.random.default_rng(1).normal(size=(4, 40, 24))
KNOWN = [(kind, variety) for kind in range(3) for variety in range(4)]
PARENTS = {f"{kind}/{variety}": f"kind {kind}" for kind, variety in KNOWN}
QUICK = {"encoder": "none", "guide": "map", "draws": 2, "options": {"guide.min_steps": 60}}


def draw(classes, count, seed=0):
    picked = np.resize(classes, (count, 2))
    noise = np.random.default_rng(seed).normal(0, 0.5, (count, 24))
    return VARIETIES[tuple(picked.T)] + noise, [f"{kind}/{variety}" for kind, variety in picked]


@pytest.fixture(scope="module")
def model():
    return pyroset.fit(*draw(KNOWN, 180), parents=PARENTS, **QUICK)


@pytest.mark.usefixtures("quiet")
def test_new_varieties_get_their_parent_at_about_the_stated_rate_and_other_kinds_get_none(model):
    images, names = draw([(kind, variety) for kind in range(3) for variety in range(4, 40)], 324, 1)
    found = model.predict(images)
    assert (found.label == "unknown").mean() > 0.95
    assert (found.parent == [f"kind {x[0]}" for x in names]).mean() > 0.88
    assert set(model.predict(draw([(3, x) for x in range(40)], 80)[0]).parent) == {""}
    assert "% of a new variety's images get no parent" in model.provenance["parents"]


def test_a_parent_of_unlike_classes_does_not_let_strangers_in():
    parents = {"0/0": "a", "0/1": "a", "0/2": "a", "1/0": "other", "2/0": "other"}
    with pytest.warns(PyrosetWarning, match="unlike the others of their parent.*'1/0', '2/0'"):
        model = pyroset.fit(*draw([(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)], 100), parents=parents, **QUICK)
    assert set(model.inspect(draw([(3, x) for x in range(40)], 80)[0]).prediction.parent) == {""}


@pytest.mark.usefixtures("quiet")
def test_the_estimator_takes_the_parents_of_the_classes_that_a_fold_has():
    estimator = OpenSetEstimator(parents=PARENTS, **QUICK).fit(*draw(KNOWN[:4], 60))
    assert estimator.model_.parents.names == ["kind 0"]


def test_an_accepted_image_has_the_parent_of_its_label(model):
    frame = model.predict(draw(KNOWN, 60, 2)[0]).to_frame().query("label != 'unknown'")
    assert frame.parent.tolist() == [PARENTS[x] for x in frame.label]


@pytest.mark.usefixtures("quiet")
def test_an_explanation_names_it(model):
    new, other = model.explain(draw([(1, 9), (3, 0)], 2)[0]).sentences
    assert new.endswith("a kind of “kind 1”.")
    assert other.endswith("No known parent fits it.")


def test_with_no_two_classes_under_one_parent_no_rate_is_pretended():
    with pytest.warns(PyrosetWarning, match="no rejected image gets a parent.*needs 9.*there are 0"):
        model = pyroset.fit(*draw([(0, 0), (1, 0)], 60), parents={"0/0": "a"}, **QUICK)
    found = model.predict(np.concatenate([VARIETIES[:2, 0], VARIETIES[:1, 1]]))
    assert list(zip(found.label, found.parent, strict=True)) == [("0/0", "a"), ("1/0", ""), ("unknown", "")]


@pytest.mark.usefixtures("quiet")
def test_outer_folders_are_parents_and_only_such_a_model_has_the_column(cli, tmp_path, undrawn, robust_run, bars_file):
    images, names = draw(KNOWN, 180)
    for name in set(names):
        (tmp_path / "data" / name).mkdir(parents=True)
        np.save(tmp_path / "data" / name / "rows.npy", images[np.array(names) == name])
    flags = "--encoder", "none", "--guide", "map", "--option", "guide.min_steps=20", "--out", tmp_path / "run"
    assert "Parents: about" in cli("fit", tmp_path / "data", "--class-depth", 2, *flags).stdout
    np.save(tmp_path / "new.npy", draw([(2, 9), (3, 0)], 2)[0])
    rows = list(csv.reader(cli("predict", tmp_path / "run", tmp_path / "new.npy").stdout.splitlines()))
    assert [(x[1], x[-1]) for x in rows] == [("label", "parent"), ("unknown", "2"), ("unknown", "")]
    assert "parent" not in cli("predict", robust_run, bars_file).stdout.partition("\n")[0]
