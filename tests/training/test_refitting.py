import numpy as np
import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.data.splits import divide, summary
from pyroset.training.refitting import add_labels
from tests.data.folders import noise


@pytest.fixture
def splits():
    images = as_samples(noise(50)).labelled(np.array(["a", "b"] * 20 + ["a", "a", "c", "c", "d"] * 2))
    return divide(clean(dataset(images[:40], test=images[40:])), 0, hold_out_test=True)


def test_a_later_label_replaces_an_earlier_one(splits):
    image = as_samples(noise(1, seed=1)).identified()
    once = add_labels(splits, image.labelled("a"))
    twice = add_labels(once, image.labelled("unknown"))
    assert (len(twice.train), len(twice.negatives), twice.labels[twice.is_picked].tolist()) == (
        len(splits.train),
        1,
        ["unknown"],
    )


def test_test_images_and_labels_that_stay_change_nothing(splits):
    with pytest.raises(PyrosetError, match="that the run tests on"):
        add_labels(splits, splits.part("test").labelled("b"))
    with pytest.warns(PyrosetWarning, match="changes no label"):
        after = add_labels(splits, Samples.join([splits.part("calibration"), splits.train]))
    assert (summary(after), after.is_picked.sum()) == (summary(splits), 0)
    new = Samples.join([splits.part("test"), as_samples(noise(1, seed=1)).labelled("a").identified()])
    with pytest.warns(PyrosetWarning, match="left out 4 labelled images"):
        assert len(add_labels(splits, new).train) == len(splits.train) + 1


def test_a_corrected_image_never_calibrates_and_a_dropped_one_can_come_back(splits):
    wrong, stray = splits.part("calibration")[splits.part("calibration").labels == "a"][:1], splits.train[:1]
    after = add_labels(splits, Samples.join([wrong.labelled("b"), stray.labelled("(drop)")]))
    assert (after.classes, len(after.part("calibration"))) == (["a", "b"], len(splits.part("calibration")) - 1)
    assert after.train[after.train.digests == wrong.digests].labels.tolist() == ["b"]
    assert after.find(stray.digests).splits.tolist() == ["dropped"]
    assert stray.digests[0] in add_labels(after, stray).train.digests


def test_test_images_of_a_new_class_stop_being_unknowns(splits):
    with pytest.warns(PyrosetWarning, match="does not cover"), pytest.warns(PyrosetWarning, match="'c' is a new class"):
        after = add_labels(splits, as_samples(noise(1, seed=1)).labelled("c").identified())
    assert after.part("test").labels.tolist() == ["a"] * 4 + ["c"] * 4
    assert after.unknown_tests["other classes"].labels.tolist() == ["d"] * 2


@pytest.mark.parametrize(("label", "meant"), [("unkown", "unknown"), ("drop", "(drop)")])
def test_a_misspelt_label_is_pointed_out(splits, label, meant):
    with pytest.warns(PyrosetWarning) as said:
        add_labels(splits, as_samples(noise(1, seed=1)).labelled(label).identified())
    assert str(said[0].message) == f"{label!r} is a new class, from 1 of the labels; did you mean {meant!r}?"
