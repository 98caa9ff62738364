import errno

import pytest

from pyroset import PyrosetError
from pyroset.base.files import atomic_file, scratch_folder, write_text

FULL = OSError(errno.ENOSPC, "No space left on device")
STOPS = [(FULL, PyrosetError), (KeyboardInterrupt(), KeyboardInterrupt)]


def contents(folder):
    return {str(x.relative_to(folder)): x.read_text() if x.is_file() else None for x in folder.rglob("*")}


def write_half(manager, error, name=""):
    with manager as scratch:
        (scratch / name).write_text("ha")
        raise error


@pytest.mark.parametrize(("error", "seen"), STOPS)
def test_a_stopped_write_leaves_what_was_there(tmp_path, error, seen):
    write_text(tmp_path / "run/a", "old")
    with pytest.raises(seen):
        write_half(atomic_file(tmp_path / "run/a"), error)
    with pytest.raises(type(error)):
        write_half(scratch_folder(tmp_path / "run"), error, "a")
    assert contents(tmp_path) == {"run": None, "run/a": "old"}


def locked(*_):
    raise PermissionError(errno.EACCES, "Permission denied")


def test_a_file_that_cannot_take_its_place_is_kept_beside_it(tmp_path, monkeypatch):
    write_text(tmp_path / "a.json", "old")
    monkeypatch.setattr(type(tmp_path), "replace", locked)
    for text, name in (("new", "a-new.json"), ("newer", "a-new-2.json")):
        with pytest.raises(PyrosetError, match=f"a.json: Permission denied; the finished work is kept in .*/{name}$"):
            write_text(tmp_path / "a.json", text)
    assert contents(tmp_path) == {"a.json": "old", "a-new.json": "new", "a-new-2.json": "newer"}


def test_a_file_that_cannot_be_moved_at_all_stays_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(type(tmp_path), "replace", locked)
    monkeypatch.setattr("shutil.move", locked)
    with pytest.raises(PyrosetError) as caught:
        write_text(tmp_path / "a", "new")
    assert (tmp_path / str(caught.value).partition(" kept in ")[2]).read_text() == "new"


def test_a_link_is_written_through_and_a_folder_is_not_a_file(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    with pytest.raises(PyrosetError, match="not a regular file"):
        write_text(tmp_path, "new")
