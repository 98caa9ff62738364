import errno

import pytest

from pyroset import PyrosetError
from pyroset.base.files import atomic_file, atomic_folder, write_text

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
    with pytest.raises(seen):
        write_half(atomic_folder(tmp_path / "run", replace=True), error, "a")
    assert contents(tmp_path) == {"run": None, "run/a": "old"}


@pytest.mark.parametrize(("error", "seen"), STOPS)
def test_a_stop_between_the_two_renames_brings_the_earlier_folder_back(tmp_path, monkeypatch, error, seen):
    write_text(tmp_path / "run/a", "old")
    rename = type(tmp_path).rename

    def failing(path, target):
        if path.suffix == ".partial":
            raise error
        return rename(path, target)

    monkeypatch.setattr(type(tmp_path), "rename", failing)
    with pytest.raises(seen), atomic_folder(tmp_path / "run", replace=True) as scratch:
        write_text(scratch / "a", "new")
    assert contents(tmp_path) == {"run": None, "run/a": "old"}


def test_a_folder_is_replaced_only_on_request(tmp_path):
    write_text(tmp_path / "run/a", "old")
    with pytest.raises(PyrosetError, match="cannot write"), atomic_folder(tmp_path / "run", replace=False) as scratch:
        write_text(scratch / "b", "new")
    with atomic_folder(tmp_path / "run", replace=True) as scratch:
        write_text(scratch / "b", "new")
    assert contents(tmp_path) == {"run": None, "run/b": "new"}


def test_a_link_is_written_through_and_a_folder_is_not_a_file(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    with pytest.raises(PyrosetError, match="not a regular file"):
        write_text(tmp_path, "new")
