"""`fit --from RUN DATA`, on a folder that has moved or changed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyroset
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.splits import divide
from pyroset.runs.run import Run
from pyroset.training.refitting import divide_as_before
from tests.data.folders import noise, save_images
from tests.synthetic import bars, speckles

QUICK = ["--recipe", "paper", "--guide", "map", "--option", "guide.min_steps=20", "--option", "encoder.epochs=1"]
IMAGES = bars(120, size=8)[0]


@pytest.fixture(autouse=True)
def _first_run(cli, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", lambda *_, **__: None)
    for name, images in (("data/across", IMAGES[::3]), ("data/down", IMAGES[1::3]), ("odd", speckles(10, size=8))):
        save_images(Path(name), images)
    save_images(Path("pool"), bars(2, seed=9, size=8)[0])
    Path("labels.csv").write_text("source,label\npool/0.png,across\n")
    cli("fit", "data", "--unknown", "odd", "--out", "first", *QUICK)


def parts(run):
    return {name: set(part.digests.tolist()) for name, part in Run.open(Path(run)).samples.parts().items()}


def test_moved_data_is_asked_for_and_then_gives_the_same_splits(cli):
    Path("data").rename("moved")
    assert (
        "give its new place: pyroset fit --from first DATA"
        in cli("fit", "--from", "first", "--labels", "labels.csv", code=1).stderr
    )
    result = cli("fit", "--from", "first", "moved", "--out", "second")
    assert "the images and labels are the same" in result.stderr
    assert parts("second") == parts("first")
    Path("odd").rename("moved-odd")
    assert "name them again with --unknown" in cli("fit", "--from", "second", "moved", code=1).stderr
    cli("fit", "--from", "second", "moved", "--unknown", "moved-odd", "--labels", "labels.csv", "--out", "third")
    assert len(parts("third")["train"] - parts("first")["train"]) == 1


def test_without_data_a_missing_image_is_named_and_other_changes_are_not_passed_over_in_silence(cli):
    Path("data/across/3.png").rename("data/down/was-across.png")
    shutil.copy("pool/1.png", "data/down/new.png")
    result = cli("fit", "--from", "first", "--labels", "labels.csv", "--out", "second")
    assert "not used unless you give DATA again: 1 image added (1 down); 1 image relabelled" in result.stderr
    Path("data/down/7.png").unlink()
    assert str(Path("data/down/7.png")) in cli("fit", "--from", "first", "--labels", "labels.csv", code=1).stderr


def test_changes_are_reported_and_used_and_a_new_class_is_held_out_like_the_others(cli):
    cli("fit", "--from", "first", "--labels", "labels.csv", "--out", "second")
    shutil.rmtree("pool")
    Path("data/down/7.png").unlink()
    Path("data/across/3.png").rename("data/down/was-across.png")
    save_images(Path("data/slant"), IMAGES[2::3])
    result = cli("fit", "--from", "second", "data", "--out", "third")
    for said in ("40 images added (40 slant)", "was-across.png from across to down", "7.png", "new: slant"):
        assert said in result.stderr
    assert "a class that the earlier model lacks" in " ".join(result.stdout.split())
    assert pyroset.load("third").classes == ["across", "down", "slant"]

    before, after = (Run.open(Path(name)).samples for name in ("second", "third"))
    assert [name[-10:] for name in before.without(after.digests).names()] == [str(Path("down/7.png"))]
    stayed = after[after.is_among(before.digests)]
    assert stayed.splits.tolist() == before.find(stayed.digests).splits.tolist()
    assert after.labels[["was-across" in name for name in after.names()]].tolist() == ["down"]
    slant = after.splits[after.labels == "slant"].tolist()
    assert [slant.count(name) for name in ("train", "tuning", "calibration", "test")] == [26, 3, 3, 8]


def test_a_class_can_be_removed(cli):
    shutil.rmtree("data/down")
    assert "classes that are gone: down" in cli("fit", "--from", "first", "data", "--out", "second").stderr
    assert pyroset.load("second").classes == ["across"]


def test_no_change_lets_an_image_into_two_parts_or_from_training_into_calibration(quiet):
    images = as_samples(noise(160)).labelled(np.array(["a", "b", "c", "unknown"] * 40)).identified()
    first = divide(clean(dataset(images[:120])), 0, hold_out_test=True)

    @given(st.lists(st.tuples(st.integers(0, 159), st.sampled_from(["a", "b", "unknown", "gone"])), max_size=25))
    def check(edits):
        labels = images.labels.astype("U9")
        for index, label in edits:
            labels[index] = label
        data = images.labelled(labels)[labels != "gone"]
        splits = divide_as_before(clean(dataset(data)), first, 0)
        digests = [x for part in splits.parts().values() for x in part.digests.tolist()]
        assert sorted(digests) == sorted(data.digests.tolist())
        seen_by_encoder = {*first.train.digests.tolist(), *first.negatives.digests.tolist()}
        assert seen_by_encoder.isdisjoint(
            [*splits.part("calibration").digests.tolist(), *splits.part("test").digests.tolist()]
        )

    check()
