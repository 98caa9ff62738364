"""Folders and archives as labelling tools export them."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.location import Location
from pyroset.data.masks import masks_in, read_mask
from tests.data.folders import save_tree


@pytest.fixture(params=["folder", "zip"])
def load(request, tmp_path):
    def load(files, tables, **reading):
        root = save_tree(tmp_path / "data", *files.split())
        for name, text in tables.items():
            (root / name).write_text(text.replace(" / ", "\n"))
        path = shutil.make_archive(tmp_path / "packed", "zip", root) if request.param == "zip" else root
        data = Location.of(str(path), **reading).load().identified()
        rows = zip(data.names(), data.splits, data.labels, strict=True)
        return sorted(f"{Path(name).relative_to(path).as_posix()} {split} {label}" for name, split, label in rows)

    return load


def test_roboflow_has_a_table_in_each_split(load):
    tables = {
        "train/_classes.csv": "filename, cat, dog, Unlabeled / 1.png, 1, 0, 0 / 2.png, 0, 1, 0 / 3.png, 0, 0, 1",
        "valid/_classes.csv": "filename, cat, dog / 1.png, 0, 1 / 2.png, 0, 0",
        "test/_classes.csv": "filename, cat, dog / 1.png, 1, 0",
    }
    with pytest.warns(PyrosetWarning, match="left out 2 images with no class"):
        rows = load("train/1.png train/2.png train/3.png valid/1.png valid/2.png test/1.png", tables)
    assert rows == ["test/1.png test cat", "train/1.png train cat", "train/2.png train dog", "valid/1.png val dog"]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_metadata_labels_the_images_whatever_their_folders(load, name):
    rows = {"a/1.png": "cat", "a/2.png": "dog", "b/1.png": "dog"}
    lines = [json.dumps({"file_name": file, "label": label}) for file, label in rows.items()]
    text = " / ".join(lines if name.endswith("l") else ["file_name,label", *map(",".join, rows.items())])
    with pytest.warns(PyrosetWarning, match="left out 1 image with no class, such as .*b/2.png"):
        assert load(" ".join([*rows, "b/2.png"]), {name: text}) == [f"{x} train {y}" for x, y in rows.items()]


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file_name,label / train/1.png,cat / train/2.png,dog / test/1.png,dog"},
        {
            "train/metadata.csv": "file_name,label / 1.png,cat / 2.png,dog",
            "test/metadata.csv": "file_name,label / 1.png,dog",
        },
    ],
)
def test_metadata_keeps_the_splits(load, tables):
    rows = load("train/1.png train/2.png test/1.png", tables)
    assert rows == ["test/1.png test dog", "train/1.png train cat", "train/2.png train dog"]


@pytest.mark.filterwarnings("ignore:passed over 1 non-image")
@pytest.mark.parametrize(
    ("name", "text", "reading"),
    [
        ("metadata.csv", "file_name,text / a/1.png,one / a/2.png,two / b/1.png,three", {}),
        ("metadata.csv", "file_name,label / a/1.png,0 / a/2.png,0 / b/1.png,1", {}),
        ("metadata.csv", "file_name,label / a/1.png,0 / a/2.png,1 / b/1.png,1", {"class_depth": 1}),
        ("answers.csv", "source,label,p_unknown / a/1.png,a,0 / a/2.png,b,0 / b/1.png,b,0", {}),
        ("prices.csv", 'what,"price', {}),
    ],
    ids=["captions", "the same classes", "as asked", "predictions", "unrelated"],
)
def test_folders_stay_the_classes_beside_a_table_that_has_no_others(load, name, text, reading):
    assert load("a/1.png a/2.png b/1.png", {name: text}, **reading) == [
        "a/1.png train a",
        "a/2.png train a",
        "b/1.png train b",
    ]


@pytest.mark.parametrize(("name", "title"), [("labels.csv", "label"), ("metadata.csv", "animal")])
def test_folders_and_a_table_that_disagree_are_refused(load, name, title):
    files = [f"{site}/{n}.png" for site in "ab" for n in range(5)]
    text = " / ".join([f"file_name,{title}", *(f"{x},{'cat' if n % 2 else 'dog'}" for n, x in enumerate(files))])
    with pytest.raises(
        PyrosetError, match=f"the column '{title}' of .*{name} could label or split the images.*--class-depth 1"
    ):
        load(" ".join(files), {name: text})


def test_roboflow_s_classes_may_have_any_names(load):
    table = "filename, label, split, path, group / 1.png, 1, 0, 0, 0 / 2.png, 0, 1, 0, 0 / 3.png, 0, 0, 1, 0"
    rows = load("1.png 2.png 3.png", {"_classes.csv": table})
    assert rows == ["1.png train label", "2.png train split", "3.png train path"]


def test_metadata_may_rename_or_split_class_folders(load):
    assert load("n1/1.png n2/1.png", {"metadata.csv": "file_name,label / n1/1.png,cat / n2/1.png,dog"}) == [
        "n1/1.png train cat",
        "n2/1.png train dog",
    ]
    table = "file_name,label,split / n1/1.png,n1,train / n2/1.png,n2,test"
    assert load("n1/1.png n2/1.png", {"metadata.csv": table}) == ["n1/1.png train n1", "n2/1.png test n2"]


@pytest.mark.parametrize("prefix", ["", "/data/upload/1/0a1b2c3d-"])
def test_a_table_of_bare_names_disagrees_too(load, prefix):
    table = " / ".join(["image,choice", *(f"{prefix}{n}.png,{x}" for n, x in enumerate(["cat", "dog", "dog"]))])
    with pytest.raises(PyrosetError, match="the column 'choice'"):
        load("day1/0.png day1/1.png day2/2.png", {"export.csv": table})


def test_cvat_s_frames_with_no_label_are_no_class(load):
    with pytest.warns(PyrosetWarning, match="left out 1 image with no class"):
        assert load("cat/1.png no_label/1.png", {}) == ["cat/1.png train cat"]
    with pytest.raises(PyrosetError, match=r"beside 'torn_label', 'no_label' could be a class.*--missing"):
        load("cat/1.png no_label/1.png torn_label/1.png", {})
    assert len(load("cat/1.png no_label/1.png torn_label/1.png", {}, missing="")) == 3


def test_a_class_may_start_with_a_point_and_a_hidden_one_is_named(load):
    with warnings.catch_warnings(record=True, action="always") as warned:
        rows = load(".22LR/1.png 9mm/1.png .NET/1.png 9mm/.ipynb_checkpoints/1.png", {})
    assert rows == [".22LR/1.png train .22LR", "9mm/1.png train 9mm"]
    assert [str(x.message).rpartition("/")[2] for x in warned] == [".NET"]


def test_an_image_s_folder_of_masks_is_their_union(tmp_path):
    images = [str(tmp_path / f"test/{kind}/{n:03}.png") for kind in ("bent", "torn") for n in range(2)]
    flaws = np.eye(4, dtype=bool)
    for name, rows in {"bent/000/000": [0], "bent/000/001": [2], "bent/001/000": [1], "torn/000/000": [3]}.items():
        (path := tmp_path / f"ground_truth/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(240) * (flaws & np.isin(range(4), rows))).save(path)
    found = masks_in(tmp_path / "ground_truth", images)
    assert list(found) == images[:3]
    assert [read_mask(x, "", (4, 4)).nonzero()[0].tolist() for x in found.values()] == [[0, 2], [1], [3]]
