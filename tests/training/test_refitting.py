import numpy as np
import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.dataset import Dataset
from pyroset.data.images import NO_IMAGES, Images
from pyroset.data.inputs import as_images
from pyroset.data.splits import split
from pyroset.training.refitting import add_labels
from tests.data.folders import noise


@pytest.fixture
def splits():
    images = as_images(noise(50)).labelled(np.array(["a", "b"] * 20 + ["a", "a", "c", "c", "d"] * 2))
    return split(Dataset("x", images[:40], test=images[40:]), 0, hold_out_test=True)


def test_a_later_label_replaces_an_earlier_one(splits):
    image = as_images(noise(1, seed=1)).identified()
    once, labelled = add_labels(splits, NO_IMAGES, image.labelled("a"))
    twice, labelled = add_labels(once, labelled, image.labelled("unknown"))
    assert (len(twice.train), len(twice.negatives), labelled.labels.tolist()) == (len(splits.train), 1, ["unknown"])


def test_held_out_images_never_become_training_images(splits):
    with pytest.raises(PyrosetError, match="holds out or tests on"):
        add_labels(splits, NO_IMAGES, splits.calibration)
    new = Images.join([splits.test, as_images(noise(1, seed=1)).labelled("a").identified()])
    with pytest.warns(PyrosetWarning, match="left out 4 labelled images"):
        assert len(add_labels(splits, NO_IMAGES, new)[0].train) == len(splits.train) + 1


def test_test_images_of_a_new_class_stop_being_unknowns(splits):
    with pytest.warns(PyrosetWarning, match="does not cover"), pytest.warns(PyrosetWarning, match="'c' is a new class"):
        after, _ = add_labels(splits, NO_IMAGES, as_images(noise(1, seed=1)).labelled("c").identified())
    assert after.test.labels.tolist() == ["a"] * 4 + ["c"] * 4
    assert after.unknown_tests["other classes"].labels.tolist() == ["d"] * 2


def test_a_misspelt_label_is_pointed_out(splits):
    with pytest.warns(PyrosetWarning) as said:
        add_labels(splits, NO_IMAGES, as_images(noise(1, seed=1)).labelled("unkown").identified())
    assert str(said[0].message) == "'unkown' is a new class, from 1 of the labels; did you mean 'unknown'?"
