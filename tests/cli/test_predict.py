import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pyroset.data.inputs import as_samples
from pyroset.deploy import batch
from pyroset.model.storage import load
from tests.synthetic import bars, speckles

HEADER = "source,label,confidence,p_unknown,best_known,unknown_score,p_value,entropy,mutual_information,mc_error,verdict,error"  # noqa: E501


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def column(rows, name):
    return [row[name] for row in rows]


def test_files_and_arrays_give_the_rows_that_python_gives(cli, robust_run, model, new, monkeypatch):
    monkeypatch.setattr(batch, "_BATCH_SIZE", 3)
    np.save("new.npy", new)
    result, expected = cli("predict", robust_run / "model.safetensors", "new", "new.npy"), model.predict(new)
    rows = rows_of(result.stdout)
    assert result.stdout.splitlines()[0] == HEADER
    assert column(rows, "source") == [f"new/{i}.png" for i in range(8)] + [f"new.npy[{i}]" for i in range(8)]
    assert column(rows, "best_known")[:6] == ["across", "down", "slant"] * 2
    for name in ("label", "verdict"):
        assert column(rows, name) == 2 * getattr(expected, name).tolist()
    for name in ("confidence", "unknown_score", "p_value", "entropy", "mutual_information", "mc_error"):
        np.testing.assert_allclose(np.float64(column(rows, name)), np.tile(getattr(expected, name), 2), atol=1e-3)


def test_what_cannot_be_read_is_a_row_with_an_error_and_the_rest_go_on(cli, robust_run, new):
    Path("new/1.png").write_bytes(b"")
    np.save("floats.npy", np.stack([new[0] * np.nan, new[0] / 1, new[0] / 255])[..., None])
    result = cli("predict", robust_run, "new/[0-2].png", "floats.npy", "--out", "out/a.jsonl")
    rows = [json.loads(line) for line in Path("out/a.jsonl").read_text().splitlines()]
    assert column(rows, "best_known") == ["across", None, "slant", None, None, "across"]
    errors = [row["error"][:12] for row in rows if row["label"] is None]
    assert errors == ["the file is ", "some pixels ", "float pixels"]
    assert "3 of 6 images could not be read" in result.stderr
    assert not result.stdout


def test_errors_keep_their_rows_while_the_batch_size_follows_free_memory(robust_run, new, monkeypatch):
    model, sizes = load(robust_run, device="cpu"), iter(range(2, 1000))
    paths = sorted(map(str, Path("new").rglob("*.png")))
    monkeypatch.setattr("pyroset.model.model.batch_size_for", lambda *_: next(sizes))
    Path(paths[-1]).write_bytes(b"")
    prediction, errors, *_ = model.inspect(as_samples(paths), skip_unreadable=True)
    assert (list(errors), len(prediction)) == ([len(paths) - 1], len(paths) - 1)


def test_an_empty_batch_gives_the_header_alone(cli, robust_run):
    np.save("none.npy", np.zeros((0, 12, 12), np.uint8))
    assert cli("predict", robust_run, "none.npy").stdout == HEADER + "\n"


@pytest.mark.usefixtures("new")
def test_names_stay_text_in_csv_and_exact_in_json(cli, robust_run):
    names = ["=1+1.png", "+é, b.png", "-1.png", "@a.png"]
    for name in names:
        shutil.copy("new/0.png", name)
    assert column(rows_of(cli("predict", robust_run, "--", *names).stdout), "source") == [f"'{x}" for x in names]
    cli("predict", robust_run, "--out", "a.jsonl", "--", *names)
    assert [json.loads(line)["source"] for line in Path("a.jsonl").read_bytes().splitlines()] == names


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.usefixtures("new")
def test_a_name_that_is_not_utf8(cli, robust_run):
    os.rename(b"new/0.png", b"new/\xe9.png")
    assert rows_of(cli("predict", robust_run, "new").stdout)[-1]["best_known"] == "across"


def test_the_rate_changes_without_a_refit_and_leaves_the_scores(cli, robust_run):
    np.save("known.npy", bars(60, seed=2)[0])
    usual, strict = (rows_of(cli("predict", robust_run, "known.npy", *x).stdout) for x in ((), ("--reject-rate", 0.5)))
    assert column(usual, "unknown_score") == column(strict, "unknown_score")
    assert [row["label"] == "unknown" for row in strict] == [float(row["p_value"]) <= 0.5 for row in strict]
    assert column(usual, "label").count("unknown") + 10 < column(strict, "label").count("unknown")
    refused = cli("predict", robust_run, "known.npy", "--reject-rate", 0.001, code=1)
    assert "needs 999 calibration images" in refused.stderr
    assert not refused.stdout


def test_far_too_many_rejections_draw_a_warning(cli, robust_run):
    np.save("known.npy", bars(40, seed=2)[0])
    np.save("other.npy", speckles(40, seed=2))
    assert not cli("predict", robust_run, "known.npy").stderr
    assert "new classes, or are inverted" in cli("predict", robust_run, "other.npy").stderr


@pytest.mark.usefixtures("new")
@pytest.mark.parametrize("out", ["./list.csv", "new/1.png", "new/scan", "run/run.json"])
def test_not_even_force_overwrites_an_input_or_an_image(cli, robust_run, out):
    shutil.copytree(robust_run, "run")
    shutil.copy("new/0.png", "new/scan")
    Path("list.csv").write_text("path\nnew/0.png\n")
    before, result = Path(out).read_bytes(), cli("predict", "run", "l*.csv", "new", "--out", out, "--force", code=1)
    assert "is an input" in result.stderr or "cannot write a .png file" in result.stderr
    assert Path(out).read_bytes() == before


@pytest.mark.usefixtures("new")
@pytest.mark.parametrize("out", ["p.csv", "p.tsv", "p.json", "p.jsonl"])
def test_a_corrected_table_is_replaced_only_by_force(cli, robust_run, out, monkeypatch):
    monkeypatch.setenv("PYROSET_CACHE_GB", "0")
    cli("predict", robust_run, "new", "--out", out)
    Path(out).write_text(corrected := (written := Path(out).read_text()).replace("across", "down", 1))
    assert "--force" in cli("predict", robust_run, "new", "--out", out, code=1).stderr
    assert Path(out).read_text() == corrected
    cli("predict", robust_run, "new", "--out", out, "--force")
    assert Path(out).read_text() == written
    cli("predict", robust_run, "new", "--out", out)


@pytest.mark.usefixtures("new")
@pytest.mark.parametrize(
    ("out", "content"),
    [
        ("labels.csv", "path,label\nnew/0.png,cat\n"),
        ("labels.csv", "source,label\nnew/0.png,cat\n"),
        ("checked.csv", f"{HEADER},my notes\n"),
        ("notes.txt", "\nRemember the milk."),
        ("labels.jsonl", '{"source": "new/0.png", "label": "cat"}\n'),
        ("settings.json", '[{"a": 1}]'),
    ],
)
def test_out_never_overwrites_what_is_not_its_own_table(cli, robust_run, out, content):
    Path(out).write_text(content)
    assert (
        "not a table of predictions as pyroset wrote it"
        in cli("predict", robust_run, "new", "--out", out, code=1).stderr
    )
    assert Path(out).read_text() == content


@pytest.mark.usefixtures("new")
@pytest.mark.parametrize(
    ("out", "parse"),
    [
        ("p.csv", rows_of),
        ("p.tsv", lambda text: list(csv.DictReader(io.StringIO(text), delimiter="\t"))),
        ("p.JSON", json.loads),
        ("p.jsonl", lambda text: list(map(json.loads, text.splitlines()))),
    ],
)
def test_out_has_the_format_of_its_name_and_replaces_earlier_predictions(cli, robust_run, out, parse):
    Path(out).touch()
    np.save("none.npy", np.zeros((0, 12, 12), np.uint8))
    for source, count in (("new/0.png", 1), ("none.npy", 0), ("new", 8), ("new/[01].png", 2)):
        cli("predict", robust_run, source, "--out", out)
        assert [",".join(row) for row in parse(Path(out).read_text())] == [HEADER] * count


@pytest.mark.usefixtures("new")
def test_out_refuses_a_format_that_it_cannot_write(cli, robust_run):
    assert "end --out in .csv" in cli("predict", robust_run, "new", "--out", "p.xlsx", code=1).stderr
    assert not Path("p.xlsx").exists()


@pytest.mark.usefixtures("new")
def test_a_file_named_outright_always_gets_a_row(cli, robust_run):
    Path("notes.txt").write_text("Some words.")
    Path("new/0.png").rename("scan")
    rows = rows_of(cli("predict", robust_run, "notes.txt", "scan").stdout)
    assert [(row["source"], row["best_known"], row["error"][:12]) for row in rows] == [
        ("notes.txt", "", "not an image"),
        ("scan", "across", ""),
    ]
