import os
import shutil
from pathlib import Path

import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.base import layouts
from pyroset.base.files import scratch_folder, write_text
from pyroset.base.ownership import DIGESTS_FILE, NamedFile, publish, require_unchanged, updating
from tests.base.test_files import locked

FIRST = {"report.html": "first", "figures/roc.png": "first", "figures/oscr.png": "first"}
SECOND = {"report.html": "second", "figures/roc.png": "second"}


def files(folder):
    found = (x for x in folder.rglob("*") if x.is_file() and x.name != DIGESTS_FILE)
    return {x.relative_to(folder).as_posix(): x.read_text() for x in found}


def fill(folder, texts):
    for name, text in texts.items():
        write_text(folder / name, text)


def under(folder, texts):
    return {f"{folder}/{name}": text for name, text in texts.items()}


def report(folder, texts, meanwhile=lambda: None):
    with updating(folder, layouts.REPORT) as scratch:
        fill(scratch, texts)
        meanwhile()


@pytest.fixture
def folder(tmp_path):
    """It was written elsewhere, and then moved."""
    report(tmp_path / "elsewhere", FIRST)
    return (tmp_path / "elsewhere").rename(tmp_path / "run")


def test_its_own_files_are_replaced_or_removed_and_the_users_stay(folder):
    fill(folder, mine := {"figures/roc copy.png": "first", "figures/more/a.png": "mine", "labels.csv": "mine"})
    report(folder, SECOND)
    assert files(folder) == SECOND | mine


@pytest.mark.parametrize("name", FIRST)
def test_an_edit_is_refused_at_the_start_and_at_the_end(folder, name):
    with pytest.raises(PyrosetError, match=r"has changed .* is kept in .*unsaved-report$"):
        report(folder, SECOND, lambda: write_text(folder / name, "edited"))
    assert files(folder) == FIRST | {name: "edited"} | under("unsaved-report", SECOND)
    with pytest.raises(PyrosetError, match="has changed"):
        require_unchanged(folder, layouts.REPORT)


def test_what_has_no_record_is_set_aside_once(folder):
    (folder / DIGESTS_FILE).unlink()
    fill(folder, mine := {"figures/mine.png": "mine"})
    with pytest.warns(PyrosetWarning, match="no record of writing figures/oscr.png and 1 more"):
        report(folder, SECOND | {"report.html": "first"})
    report(folder, SECOND)
    assert files(folder) == SECOND | mine | under("earlier/figures", {"roc.png": "first", "oscr.png": "first"})


def test_a_linked_folder_is_written_through_but_only_over_recorded_files(folder, tmp_path):
    (folder / "figures").symlink_to(paper := (folder / "figures").rename(tmp_path / "paper"))
    fill(paper, {"mine.png": "mine"})
    report(folder, SECOND)
    assert files(paper) == {"mine.png": "mine", "roc.png": "second"}
    (folder / DIGESTS_FILE).unlink()
    with pytest.raises(PyrosetError, match="remove the link"):
        require_unchanged(folder, layouts.REPORT)


def test_a_link_to_a_file_is_not_replaced(folder, tmp_path):
    (folder / "report.html").symlink_to((folder / "report.html").rename(tmp_path / "published.html"))
    with pytest.raises(PyrosetError, match="remove the link"):
        report(folder, SECOND)
    assert (folder / "report.html").read_text() == "first"


@pytest.mark.parametrize("failing", range(5))
@pytest.mark.parametrize("is_interrupt", [False, True])
def test_whichever_move_fails_the_earlier_files_come_back(folder, monkeypatch, failing, is_interrupt):
    moves = []

    def failing_once(move):
        def moved(*paths):
            moves.append(paths)
            if len(moves) - 1 != failing:
                return move(*paths)
            if not is_interrupt:
                locked()
            move(*paths)
            raise KeyboardInterrupt

        return moved

    monkeypatch.setattr(Path, "rename", failing_once(Path.rename))
    monkeypatch.setattr(shutil, "move", failing_once(shutil.move))
    with pytest.raises(KeyboardInterrupt if is_interrupt else PyrosetError):
        report(folder, SECOND)
    assert files(folder) == FIRST | ({} if is_interrupt else under("unsaved-report", SECOND))


def test_a_result_whose_place_was_taken_meanwhile_is_kept_whole(tmp_path):
    run = {"run.json": '{"seen_kinds": []}', "figures/roc.png": "new"}
    with scratch_folder(tmp_path / "run") as scratch:
        fill(scratch, run)
        fill(tmp_path / "run", {"run.json": "another tool's"})
        with pytest.raises(PyrosetError, match=r"not written by this command.* is kept in .*run-new$"):
            publish(scratch, tmp_path / "run", layouts.RUN, force=True)
    assert files(tmp_path) == {"run/run.json": "another tool's"} | under("run-new", run)


def write(file, text):
    with file.writing() as scratch:
        scratch.write_text(text)


def test_a_named_file_is_replaced_unasked_only_by_its_own_kind(tmp_path):
    for text in ("first", "second"):
        write(NamedFile(tmp_path / "é 100%.csv", kind="a table"), text)
    with pytest.raises(PyrosetError, match="--force"):
        NamedFile(tmp_path / "é 100%.csv", kind="a list")
    with pytest.raises(PyrosetError, match="--force"):
        NamedFile(shutil.copy(tmp_path / "é 100%.csv", tmp_path / "backup.csv"), kind="a table")


@pytest.mark.parametrize("force", [False, True])
def test_a_named_file_that_is_saved_during_the_work_stays(tmp_path, force):
    file = NamedFile(tmp_path / "a.csv", force=force)
    write_text(file.path, "mine")
    with pytest.raises(PyrosetError, match=r"was changed meanwhile; .* kept in .*a-new.csv$"):
        write(file, "new")
    assert files(tmp_path) == {"a.csv": "mine", "a-new.csv": "new"}
    assert DIGESTS_FILE not in os.listdir(tmp_path)
