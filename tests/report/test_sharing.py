"""What is made to be sent to somebody holds no folder of this machine, and costs the user no file."""

import shutil

import pytest

from pyroset.analysis.comparison.record import write_record
from pyroset.base.files import read_json, write_json
from pyroset.report import write_report
from tests.report.saved import save_comparison


def holding(folder, text):
    return {x.name for x in folder.rglob("*") if x.is_file() and text.encode() in x.read_bytes()}


def test_only_a_runs_working_record_holds_paths(robust_run, tmp_path_factory):
    assert holding(robust_run, str(tmp_path_factory.getbasetemp())) == {"run.json"}


def test_a_runs_page_is_cleaned_as_it_is_rendered(mislabelled_run, tmp_path, undrawn):
    folder = shutil.copytree(mislabelled_run, tmp_path / "run")
    record, warnings = read_json(folder / "run.json"), ["skipped /home/Jane Doe/<b>.png: not an image"]
    record["settings"]["encoder"]["name"] = record["encoder"] = "hf:/home/Jane Doe/dino"
    field = {"command": "pyroset calibrate '/home/Jane Doe/run' new", "warnings": warnings}
    write_json(folder / "run.json", record | {"warnings": warnings, "field": field})
    page = write_report(folder).read_text(encoding="utf-8")
    assert [x for x in ("Jane", str(tmp_path.parent)) if x in page] == []
    assert "skipped .../&lt;b&gt;.png: not an image" in page


def test_a_comparison_is_cleaned_as_it_is_written(tmp_path):
    failures = [{"name": "map", "seed": 0, "error": "cannot read /home/jane/1.png"}]
    record = save_comparison(tmp_path, {"dropout": [0.9]}, command="pyroset compare /home/jane/a", failures=failures)
    write_record(tmp_path / "out", record)
    assert not holding(tmp_path / "out", "jane")
    assert read_json(tmp_path / "out/comparison.json")["rows"] == read_json(tmp_path / "comparison.json")["rows"]


@pytest.mark.parametrize(
    ("command", "name"),
    [("report", "report.html"), ("diagnose", "figures/scores.png"), ("diagnose", "diagnostics/diagnostics.json")],
)
def test_a_command_refuses_before_it_would_replace_an_edit(cli, robust_run, tmp_path, command, name):
    folder = shutil.copytree(robust_run, tmp_path / "run")
    (folder / name).write_text("edited")
    assert cli(command, folder, code=1).stderr.startswith(f"Error: {folder / name} has changed")
    assert (folder / name).read_text() == "edited"
    assert not list(folder.glob("unsaved-*"))
