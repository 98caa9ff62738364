import csv
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyroset
from pyroset import PyrosetError
from pyroset.data.inputs import as_samples
from pyroset.data.scale import InputScale
from pyroset.data.splits import content_hash, summary
from pyroset.labelling.table import read_labels
from pyroset.runs import before_and_after
from pyroset.runs.finding import find_samples
from pyroset.runs.run import Run
from tests.data.folders import noise, save_images
from tests.synthetic import bars, speckles


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def suggested(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fill_in(path, labels):
    """As a spreadsheet in a country of decimal commas saves it."""
    rows = suggested(path)
    with open(path, "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(map(str.title, rows[0]))
        writer.writerows([*(row | {"label": label}).values()] for row, label in zip(rows, labels, strict=True))
        writer.writerow([""] * 6)
    return rows


def test_two_rounds(cli, paper_run, bars_file, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", lambda *_, **__: None)
    pool = np.concatenate([bars(6, seed=7)[0], speckles(4, seed=7)])
    with np.load(bars_file) as arrays:
        save_images(Path("pool"), [*pool, pool[0], *arrays["images"][::20]])
    cli("suggest", paper_run, "pool", "--count", 5)
    assert Path("suggestions.png").is_file()
    assert "may hold labels" in cli("suggest", paper_run, "pool", "--out", "suggestions.csv", code=1).stderr
    first = fill_in("suggestions.csv", ["Unknown", "", "=dots", "Across", ""])
    assert [(row["number"], row["label"]) for row in first] == [(str(n), "") for n in range(1, 6)]
    result = cli("fit", "--from", paper_run, "--labels", "suggestions.csv", "--out", "one")
    assert result.stdout.split()[:3] == ["Percent", "before", "after"]
    assert "known test images" in result.stdout
    assert "held-out negatives, AUROC" in result.stdout
    assert "does not cover a class added by labelling: =dots" in result.stderr

    shutil.rmtree("pool")
    np.savez("pool.npz", first=pool[:4], second=pool[4:])
    assert "(7 rows)" in cli("suggest", "one", "pool.npz").stdout
    second = fill_in("suggestions-2.csv", ["'=dots", "unknown", *[""] * 5])
    labelled = {int(Path(first[i]["source"]).stem) for i in (0, 2, 3)}
    assert {int(row["source"][-2]) + 4 * (":second[" in row["source"]) for row in second} == set(range(10)) - labelled
    other_guide = ("--guide", "map", "--option", "guide.min_steps=10")
    result = cli("fit", "--from", "one", "--labels", "suggestions-2.csv", "--out", "two", *other_guide)
    assert "2 new labels, 5 over all rounds" in result.stderr

    Path("pool.npz").unlink()
    before, after = Run.open(paper_run), Run.open(Path("two"))
    assert after.samples[after.samples.is_picked].labels.tolist() == ["unknown", "=dots", "across", "=dots", "unknown"]
    assert summary(find_samples(after)) == after.record["data"]
    for name, more in (("train", 3), ("negatives", 2)):
        assert after.record["data"][name]["images"] == before.record["data"][name]["images"] + more
    for name in ("tuning", "calibration", "test"):
        assert after.record["data"][name] == before.record["data"][name]
    assert (after.settings.recipe.name, after.settings.guide.name) == ("paper", "map")
    assert Run.open(Path("one")).settings == before.settings
    old, new = (pyroset.load(run.folder, device="cpu") for run in (before, after))
    assert new.classes == ["=dots", "across", "down", "slant"]
    np.testing.assert_array_equal(*(model.encoder.features(as_samples(pool)) for model in (old, new)))


def test_one_name_labels_a_group(cli, robust_run):
    np.save("pool.npy", np.concatenate([bars(20, seed=7)[0], speckles(30, seed=7)]))
    assert "The groups' sizes" in cli("suggest", robust_run, "pool.npy", "--groups").stdout
    assert Path("groups.png").is_file()
    table = pd.read_csv("groups.csv", dtype=str, encoding="utf-8-sig")
    table.loc[1, "group_label"], table.loc[0, "label"] = "dots", "unknown"
    table.to_csv("groups.csv", index=False)
    found = read_labels(Path("groups.csv"), [], InputScale())
    assert found.names() == table.source[table.group == "1"].tolist()
    assert found.labels.tolist() == ["unknown", *["dots"] * (len(found) - 1)]
    table.loc[0, "group_label"] = "spots"
    table.to_csv("groups.csv", index=False)
    with pytest.raises(PyrosetError, match="line 3: group 1 is both 'spots' and 'dots'"):
        read_labels(Path("groups.csv"), [], InputScale())


def test_unknowns_are_measured_by_models_that_never_trained_on_them(cli, mislabelled_run, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", lambda *_, **__: None)
    measured, predictions, predict = [], [], before_and_after._predict

    def noting(model, features, images):
        measured.append((model.provenance["data"].get("negatives", {}).get("sha256"), images))
        predictions.append(predict(model, features, images))
        return predictions[-1]

    monkeypatch.setattr(before_and_after, "_predict", noting)
    np.save("pool.npy", np.concatenate([pool := speckles(6, seed=7), 255 - bars(12, seed=7, classes=["across"])[0]]))
    labels = [*["unknown"] * 6, *["dark"] * 12]
    Path("a.csv").write_text("source,label\n" + "".join(f"pool.npy[{n}],{x}\n" for n, x in enumerate(labels)))
    result = cli("fit", "--from", mislabelled_run, "--labels", "a.csv", "--out", "second")
    *halves, (none, everything) = [(fitted_on, x) for fitted_on, x in measured if "unknown" in x.labels]
    assert (none, len(everything), [len(x) for _, x in halves]) == (None, 6, [3, 3])
    assert all(fitted_on == content_hash(everything.without(x.digests)) for fitted_on, x in halves)
    rows = {name: values for name, *values in Run.open(Path("second")).record["before_and_after"]["rows"]}
    earlier = pyroset.load(mislabelled_run).predict(pool)
    assert rows["new unknowns, rejected"][0] == (earlier.label == "unknown").mean()
    for folder, accuracy in zip((mislabelled_run, Path("second")), rows["known, accuracy"], strict=True):
        assert accuracy == Run.open(folder).metrics["known"]["accuracy"]
    assert list(rows)[:3] == ["new unknowns, caught at 5%", "known, rejected", "new unknowns, AUROC"]
    assert list(rows)[3] == "new unknowns, rejected"
    known = np.sort(Run.open(mislabelled_run).results()[0].prediction.unknown_score)
    caught = (earlier.unknown_score > known[-1 - len(known) // 20]).mean()
    assert rows["new unknowns, caught at 5%"][0] == pytest.approx(caught)
    assert "Caught at 5% is the share" in result.stdout
    of_new_class = [x.label for x, (_, images) in zip(predictions, measured, strict=True) if "dark" in images.labels]
    assert list(map(len, of_new_class)) == [6, 6]
    assert rows["new classes, accuracy"] == [0, np.mean(np.equal(of_new_class, "dark"))]


def test_a_pool_that_the_run_has_used_up(cli, paper_run, bars_file):
    assert "no image that the run has not used" in cli("suggest", paper_run, bars_file, code=1).stderr


def test_a_pool_that_changed_after_suggest_is_refused(cli, paper_run):
    np.save("pool.npy", pool := bars(4, seed=7)[0])
    cli("suggest", paper_run, "pool.npy")
    fill_in("suggestions.csv", ["down"] * 4)
    assert len(read_labels(Path("suggestions.csv"), ["down"], InputScale())) == 4
    shortened = re.sub(r";x[0-9a-f]{8}", ";x", Path("suggestions.csv").read_text(encoding="utf-8"))  # as 0.1 wrote them
    Path("suggestions.csv").write_text(shortened, encoding="utf-8")
    assert len(read_labels(Path("suggestions.csv"), ["down"], InputScale())) == 4
    np.save("pool.npy", pool[::-1])
    with pytest.raises(PyrosetError, match=r"line 2: .* is not the image that was suggested"):
        read_labels(Path("suggestions.csv"), ["down"], InputScale())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("packed", [False, True], ids=["folder", "archive"])
def test_a_name_that_is_not_utf8_survives_the_table(cli, paper_run, packed):
    for index, path in enumerate(save_images(Path(os.fsdecode(b"pool/caf\xe9")), bars(2, seed=7)[0])):
        path.rename(path.with_name(os.fsdecode(b"%c.png" % (0xE8 + index))))
    cli("suggest", paper_run, shutil.make_archive("pool", "gztar", "pool") if packed else "pool")
    fill_in("suggestions.csv", ["down"] * 2)
    found = read_labels(Path("suggestions.csv"), ["down"], InputScale())
    assert sorted(os.fsencode(name)[-10:] for name in found.names()) == [b"caf\xe9/\xe8.png", b"caf\xe9/\xe9.png"]


def labels_from(rows, classes=("07", "cat")):
    save_images(Path(), noise(4))
    np.save("pool.npy", noise(2))
    Path("a.csv").write_text(f"source,label\n{rows}")
    return read_labels(Path("a.csv"), list(classes), InputScale()).labels.tolist()


def test_a_spreadsheet_s_corrections_found_no_class():
    assert labels_from("0.png,7\n1.png,Cat\n2.png,owl\npool.npy[1],Owl\ngone.png,\n") == ["07", "cat", "owl", "owl"]
    assert labels_from("0.png,cat\n1.png,#N/A\n2.png,NaN\n") == ["cat"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0.png,\n", "no labelled image"),
        ("gone.png,cat\n", "line 2: there is no file"),
        ("0.png,cat\npool.npy[2],cat\n", "line 3: there is no image"),
        ("0.png,7.0\n", "could be the class '07' or '7'"),
    ],
)
def test_bad_labels_name_the_cause(rows, message):
    with pytest.raises(PyrosetError, match=message):
        labels_from(rows, ("07", "7", "cat"))


def test_a_pool_with_no_readable_image_is_refused(cli, robust_run, tmp_path):
    (tmp_path / "a.png").write_bytes(b"no")
    assert "holds no readable image" in cli("suggest", robust_run, tmp_path, "--out", tmp_path / "a.csv", code=1).stderr
