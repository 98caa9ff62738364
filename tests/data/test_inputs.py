import io

import numpy as np
import pandas as pd
import pytest
import torch

import pyroset
from pyroset import PyrosetError
from pyroset.data.inputs import as_labels, as_plain, as_samples
from pyroset.data.pixels import Frame
from pyroset.guides import MAP
from tests.data.folders import encoded, noise, save_images
from tests.guides.tiny import quick
from tests.synthetic import blobs

PIXELS = noise(2)


def just_written(pixels):
    (buffer := io.BytesIO()).write(encoded(pixels))
    return buffer


@pytest.mark.parametrize("form", [encoded, lambda x: bytearray(encoded(x)), just_written])
def test_a_file_s_bytes_are_an_image_alone_or_in_a_list(form):
    np.testing.assert_array_equal(as_samples([form(x) for x in PIXELS]).read(Frame(8, 8, 1))[..., 0], PIXELS)
    np.testing.assert_array_equal(as_samples(form(PIXELS[0])).read(Frame(8, 8, 1))[..., 0], PIXELS[:1])


def test_open_files_and_columns_of_paths(tmp_path):
    paths = save_images(tmp_path, PIXELS)
    table = pd.DataFrame({"path": map(str, paths)}, index=[7, 3])
    with paths[0].open("rb") as file:
        for form in ([file, paths[1]], table["path"], table):
            np.testing.assert_array_equal(as_samples(form).read(Frame(8, 8, 1))[..., 0], PIXELS)
    with paths[0].open() as text, pytest.raises(PyrosetError, match="binary mode"):
        as_samples([text])
    with pytest.raises(PyrosetError, match=r"images\[1\]: not an image"):
        as_samples([encoded(PIXELS[0]), b"<html>"]).read(Frame(8, 8, 1))


def test_a_data_frame_is_features_whose_columns_are_matched_by_name(tmp_path):
    (features, labels), options = blobs(90), {"recipe": "paper", "guide": quick(MAP)}
    table = pd.DataFrame(features, columns=list("abcdef"), index=range(90, 0, -1))
    expected = pyroset.fit(features, labels, unknown=-features[:9], encoder="none", **options).predict(features).probs
    pyroset.fit(table, pd.Series(labels), unknown=-table[:9][list("fedcba")], **options).save(tmp_path / "model")
    model = pyroset.load(tmp_path / "model")
    for form in (table, table[list("cbafed")].assign(extra=1), table.convert_dtypes(), features, features.tolist()):
        np.testing.assert_allclose(model.predict(form).probs, expected, atol=1e-6)
    for form, cause in ((table.drop(columns="c"), "feature 'c'"), (table.assign(name="x"), "column 'name' does not")):
        with pytest.raises(PyrosetError, match=cause):
            model.predict(form)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([1.0, 20.0]), ["1", "20"]),
        ([" Unknown", "e\u0301", 3], ["unknown", "é", "3"]),
        ([torch.tensor(1), np.int8(2), True], ["1", "2", "1"]),
        (pd.Series(["b", "a"], dtype="category"), ["b", "a"]),
        (pd.DataFrame({"y": [1, 2]}), ["1", "2"]),
        (pd.Series([2**53 + 1, 2], dtype="Int64"), [str(2**53 + 1), "2"]),
        (pd.Categorical([3, 1]), ["3", "1"]),
        (pd.array([True, False], dtype="boolean"), ["1", "0"]),
        ((name for name in "ba"), ["b", "a"]),
        ({"x": 1, "y": 2}.values(), ["1", "2"]),
        (torch.tensor([[1], [2]]), ["1", "2"]),
    ],
)
def test_labels_are_integers_or_names(labels, expected):
    assert as_labels(labels).tolist() == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["a", float("nan")],
        ["a", None],
        ["a", ""],
        [1, 0.5],
        ["a", 0.5],
        np.array(["a", np.nan]),
        pd.Series(["a", None]),
        pd.Series([1, None], dtype="Int64"),
        ["a", pd.NA],
        ["a", pd.NaT],
        pd.Series(["a", None], dtype="string"),
        pd.Series(["a", None], dtype="category"),
        np.ma.array([1, 2], mask=[False, True]),
    ],
)
def test_a_missing_label_is_refused_by_its_position(labels):
    with pytest.raises(PyrosetError, match=r"labels must be .* label 1 is"):
        as_labels(labels)


def test_one_hot_labels_are_refused():
    with pytest.raises(PyrosetError, match="one integer or string an image"):
        as_labels(np.eye(3))


@pytest.mark.parametrize("labels", ["ab", {"a", "b"}, {"a": 1}, 3, np.array(3)])
def test_labels_need_an_order(labels):
    with pytest.raises(PyrosetError, match="labels must be a list or an array"):
        as_labels(labels)


@pytest.mark.parametrize(
    ("given", "plain"),
    [(np.uint8(3), 3), (np.float32(0.01), 0.01), (np.array(2), 2), (torch.tensor(0.05), 0.05), (np.True_, True)],
)
def test_a_scalar_becomes_the_number_that_was_written(given, plain):
    assert (as_plain(given), type(as_plain(given))) == (plain, type(plain))


@pytest.mark.usefixtures("quiet")
def test_numpy_s_numbers_and_pandas_missing_groups_give_the_same_model(tmp_path):
    features, labels = blobs(120)

    def saved(whole, real, groups):
        guide = MAP(min_steps=whole(20), learning_rate=real(0.01))
        numbers = {"seed": whole(200), "draws": whole(2), "reject_rate": real(0.05)}
        options = {"guide.epochs": whole(2), "guide.prior_scale": real(0.7)}
        model = pyroset.fit(features, labels, encoder="none", guide=guide, groups=groups, options=options, **numbers)
        model.save(tmp_path / "model")
        sets = model.predict(features, reject_rate=real(0.1), coverage=real(0.9)).label_set
        return (tmp_path / "model").read_bytes(), sets.tolist(), model.suggest(-features, count=whole(100)).tolist()

    named = [str(index // 2) for index in range(100)]
    expected = saved(int, float, named + [""] * 20)
    assert saved(np.uint8, np.float32, iter(named + [None, np.nan, pd.NA, pd.NaT] * 5)) == expected
