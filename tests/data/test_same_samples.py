"""One data set gives the same `Samples`, however it is written."""

import csv
import shutil

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pyroset.data.location import Location
from tests.data.folders import noise

CLASSES = ["crème brûlée", "NA", ".22 LR", "1.10", "Set1", "b[1]", "it's", "=1+1", "a, b", "猫", "test tube"]
SPLITS = [("train", "test"), ("Training", "Testing"), ("seg_train", "seg_test"), ("train2017", "test2017")]


@settings(max_examples=25)
@given(
    classes=st.lists(st.sampled_from(CLASSES), min_size=1, max_size=3, unique=True).map(lambda x: ["cat", *x]),
    names=st.sampled_from(SPLITS),
    shape=st.sampled_from([(8, 8), (9, 12, 3)]),
    delimiter=st.sampled_from(",;\t"),
    seed=st.integers(0, 99),
)
def test_a_folder_archive_glob_table_and_array_agree(tmp_path_factory, classes, names, shape, delimiter, seed):
    root = tmp_path_factory.mktemp("set")
    rows = [(split, label, n) for split in names for label in classes for n in range(2)]
    rows = [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]
    images, files = noise(len(rows), seed, shape), [f"data/{split}/{label}/{n}.png" for split, label, n in rows]
    for file, image in zip(files, images, strict=True):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / file)
    splits, labels, _ = zip(*rows, strict=True)
    with (root / "list.csv").open("w", newline="", encoding="utf-8-sig") as table:
        csv.writer(table, delimiter=delimiter).writerows(
            [["file", "class", "part"], *zip(files, labels, splits, strict=True)]
        )
    np.savez(root / "arrays.npz", images=images, labels=labels, split=splits)
    shutil.make_archive(root / "packed", "zip", root, "data")

    def read(source):
        data = Location(str(root / source), missing="" if "NA" in classes else None).load().identified()
        return sorted(zip(data.digests.tolist(), data.splits.tolist(), data.labels.tolist(), strict=True))

    expected = read("arrays.npz")
    assert sorted(row[1:] for row in expected) == sorted(("test" if x == names[1] else "train", y) for x, y, _ in rows)
    for source in ("data", "packed.zip", "data/*/*/*.png", "data/**/*.png", "data/*", "list.csv"):
        assert read(source) == expected, source
