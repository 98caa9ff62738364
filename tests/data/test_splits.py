from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.samples import Samples
from pyroset.data.splits import divide
from tests.data.folders import noise, save_images

PIXELS, LABELS = noise(120), np.array(["a", "b", "unknown"] * 40)
IMAGES = as_samples(PIXELS).labelled(LABELS).identified()


def members(splits):
    return {name: sorted(images.digests.tolist()) for name, images in splits.parts().items()}


@pytest.mark.filterwarnings("ignore:the validation split has")
@given(*[st.lists(st.integers(0, 119), max_size=30)] * 3, st.integers(0, 9))
def test_duplicates_never_straddle_splits(again, val, test, seed):
    train, val, test = (IMAGES[np.array(rows, int)] for rows in ([*range(120), *again], val, test))
    data = dataset(train, val=val, test=test)
    parts = members(divide(clean(data), seed, hold_out_test=True))
    for first, second in combinations(parts, 2):
        assert not set(parts[first]) & set(parts[second]), (first, second)
    assert {x for part in parts.values() for x in part} == set(IMAGES.digests.tolist())


def test_splits_follow_content_and_seed_but_not_order():
    def of(images, seed):
        return members(divide(clean(dataset(images)), seed, hold_out_test=True))

    assert of(IMAGES, 0) == of(IMAGES[::-1], 0) != of(IMAGES, 1)
    sizes = {"train": 51, "tuning": 6, "calibration": 7, "test": 16, "negatives": 32}
    assert {name: len(x) for name, x in of(IMAGES, 0).items()} == sizes | {"unknown: held-out negatives": 8}


def test_one_image_under_two_labels_is_left_out():
    data = dataset(IMAGES, negatives=IMAGES[:1])
    with pytest.warns(PyrosetWarning, match="2 identical images with different labels"):
        parts = members(divide(clean(data), 0, hold_out_test=True))
    assert not any(IMAGES.digests[0] in part for part in parts.values())


def test_a_test_class_that_training_lacks_counts_as_unknown():
    splits = divide(
        clean(dataset(IMAGES[:90], test=IMAGES[90:].labelled(np.array(["a", "c"] * 15)))), 0, hold_out_test=True
    )
    assert (len(splits.part("test")), len(splits.unknown_tests["other classes"])) == (15, 15)


def test_a_validation_class_that_training_lacks_is_tested_on_as_unknown():
    val = IMAGES[90:].labelled(np.array(["c", *IMAGES.labels[91:]]))
    with pytest.warns(PyrosetWarning, match=r"lack these validation classes.*: c"):
        splits = divide(clean(dataset(IMAGES[:90], val=val)), 0, hold_out_test=True)
    assert splits.unknown_tests["other classes"].labels.tolist() == ["c"]
    assert "c" not in [*splits.classes, *splits.part("tuning").labels, *splits.part("calibration").labels]


def test_too_few_images_for_a_threshold_are_refused_and_copies_do_not_count():
    with pytest.raises(
        PyrosetError, match="at least 5 distinct training images in classes of two or more; there are 4"
    ):
        clean(dataset(IMAGES[np.array([0, 3, 2, *[1, 4] * 5])]))


@pytest.mark.parametrize("seed", range(10))
def test_a_class_of_one_image_is_trained_on_and_named(seed):
    with pytest.warns(PyrosetWarning, match="too few images.*: b;"):
        splits = divide(clean(dataset(IMAGES[np.array([*range(0, 30, 3), 1])])), seed, hold_out_test=True)
    assert "b" in splits.train.labels


def test_an_unreadable_file_is_named_and_skipped_but_a_bad_array_is_refused(tmp_path):
    paths = save_images(tmp_path / "a", PIXELS[:10])
    paths[3].write_bytes(paths[3].read_bytes()[:60])
    with pytest.warns(PyrosetWarning, match=r"skipped .*3\.png: .*truncated"):
        splits = divide(clean(Location(str(tmp_path)).load()), 0, hold_out_test=True)
    assert sum(map(len, splits.parts().values())) == 9
    floats = PIXELS / 255
    floats[7, 0, 0] = np.nan
    with pytest.raises(PyrosetError, match=r"images\[7\]: some pixels are NaN"):
        divide(clean(dataset(as_samples(floats).labelled(LABELS))), 0, hold_out_test=True)


def three_classes(count, seed):
    return as_samples(noise(count, seed)).labelled(np.array(["a", "b", "c"])[np.arange(count) % 3])


@pytest.mark.parametrize(
    ("val", "shortfall"),
    [
        (three_classes(6, 1), "only 6 images"),
        (three_classes(1, 1), "only 1 images"),
        (three_classes(30, 1)[::3], "only 10 images"),
        (three_classes(270, 1)[::3], "0 of its 90 images in the class 'b'"),
        (Samples.join([three_classes(270, 1)[::3], three_classes(9, 2)]), "3 of its 99 images in the class 'b'"),
    ],
)
def test_a_validation_split_that_is_small_or_lopsided_is_topped_up_to_a_fifth_of_each_class(val, shortfall):
    train = three_classes(300, 0)
    with pytest.warns(PyrosetWarning, match=f"{shortfall}, so it is topped up"):
        splits = divide(clean(dataset(train, val=val)), 0, hold_out_test=False)
    held_out, everything = (
        Samples.join([splits.part("tuning"), splits.part("calibration")]),
        Samples.join([train, val]).identified(),
    )
    for name in "abc":
        assert abs((splits.part("calibration").labels == name).sum() - (everything.labels == name).sum() / 10) <= 1.5
    assert sorted(Samples.join([splits.train, held_out]).digests) == sorted(everything.digests)
    given = val.identified()
    assert np.isin(given.digests, held_out.digests).sum() >= min(len(given), (held_out.labels == "a").sum())


def test_a_sound_validation_split_is_left_alone_even_if_training_is_unbalanced():
    train = Samples.join([three_classes(30, 0), three_classes(600, 2).labelled("a")])
    splits = divide(clean(dataset(train, val=three_classes(201, 1))), 0, hold_out_test=False)
    assert (len(splits.train), len(splits.part("tuning")), len(splits.part("calibration"))) == (630, 100, 101)
