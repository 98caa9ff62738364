import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.folders import encoded, noise, save_images
from tests.synthetic import blobs


@pytest.fixture(autouse=True)
def _no_encoding(monkeypatch):
    monkeypatch.setattr("pyroset.encoders.base.Encoder.__init__", None)


def test_every_file_is_counted_in_a_class_or_skipped_with_its_reason(cli):
    folders = {"train/cat": 12, "train/dog": 9, "train/unknown": 2, "test/cat": 3, "test/owl": 2, "docs": 1}
    for seed, (name, count) in enumerate(folders.items()):
        save_images(Path("pets", name), noise(count, seed, (8, 12, 3) if name == "train/dog" else (8, 8)))
    shutil.copy("pets/train/cat/0.png", "pets/train/cat/copy.png")
    for name, content in {"cut.png": encoded(noise(1)[0])[:60], "notes.txt": b"cats", ".DS_Store": b""}.items():
        Path("pets/train/cat", name).write_bytes(content)

    result = cli("inspect", "pets", "--json")
    found = json.loads(result.stdout)
    assert found["classes"] == {"cat": {"train": 12, "test": 3}, "dog": {"train": 9, "test": 0}}
    assert found["unknown"] == {"owl": {"train": 0, "test": 2}, "unknown": {"train": 2, "test": 0}}
    assert found["sizes"] == [
        {"width": 8, "height": 8, "channels": 1, "images": 19},
        {"width": 12, "height": 8, "channels": 3, "images": 9},
    ]
    assert {Path(x["path"]).name: x["reason"][:17] for x in found["skipped"]} == {
        ".DS_Store": "a hidden or syste",
        "notes.txt": "not an image",
        "0.png": "outside the class",
        "cut.png": "image file is tru",
        "copy.png": "an exact duplicat",
    }
    assert any("docs" in text for text in found["warnings"])
    assert (found["parts"], found["error"]) == ({"train": 21, "test": 3, "negatives": 2}, None)
    assert "Warning" not in result.stderr

    text = cli("inspect", "pets").stdout
    assert text.split()[:9] == ["Class", "train", "test", "cat", "12", "3", "dog", "9", "0"]
    for part in ("12×8 colour", "Skipped 1: not an image", "notes.txt", "Warning: left out", "fit would use: 21 train"):
        assert part in text


@pytest.mark.parametrize(
    ("folders", "cause", "classes"),
    [
        (("train", "test"), "have no labels", {}),
        (("a", "b"), "needs at least 5", {"a": {"train": 2}, "b": {"train": 2}}),
    ],
)
def test_it_exits_1_where_fit_refuses_and_still_shows_what_it_understood(cli, folders, cause, classes):
    for seed, name in enumerate(folders):
        save_images(Path("pets", name), noise(2, seed))
    result = cli("inspect", "pets", "--json", code=1)
    found = json.loads(result.stdout)
    assert cause in found["error"]
    assert found["classes"] == classes
    assert result.stderr.splitlines()[-1] == cli("fit", "pets", code=1).stderr.splitlines()[-1]


def test_large_jpegs_are_decoded_small_yet_keep_their_size_their_copies_and_their_damage(cli):
    Path("pets/cat").mkdir(parents=True)
    photos = [encoded(x.repeat(128, 0).repeat(160, 1), "JPEG") for x in noise(5, shape=(8, 8, 3))]
    for index, content in enumerate([*photos, photos[0], photos[1][:-3000]]):
        Path(f"pets/cat/{index}.jpg").write_bytes(content)
    found = json.loads(cli("inspect", "pets", "--json").stdout)
    assert found["sizes"] == [{"width": 1280, "height": 1024, "channels": 3, "images": 5}]
    assert [Path(x["path"]).name for x in found["skipped"]] == ["6.jpg", "5.jpg"]


def test_features_and_built_in_data(cli):
    np.savez("blobs.npz", *blobs(30))
    assert "6 features a row, and not images: fit them with --encoder none" in cli("inspect", "blobs.npz").stdout
    assert list(json.loads(cli("inspect", "demo", "--json").stdout)["unknown"]) == ["letters", "photo crops", "unknown"]
