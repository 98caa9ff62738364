import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError
from pyroset.encoders.cache import CACHE_FILE, read_entries, write_entries

ENTRIES = {bytes([i]) * 32: bytes(range(1 + i, 201 + i)) * 50 for i in range(6)}  # 10 kB each


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PYROSET_CACHE", str(tmp_path))
    return tmp_path / CACHE_FILE


@given(start=st.floats(0, 1), length=st.sampled_from([1, 64, 5000, 10**6]))
def test_zeroed_bytes_are_never_trusted_and_the_cache_recovers(tmp_path_factory, start, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYROSET_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        write_entries(ENTRIES)
        content = bytearray((folder / CACHE_FILE).read_bytes())
        place = slice(first := int(start * len(content)), first + length)
        content[place] = bytes(len(content[place]))
        (folder / CACHE_FILE).write_bytes(content)
        assert read_entries(list(ENTRIES)).items() <= ENTRIES.items()
        for _ in range(2):  # the first write may be what finds the damage
            write_entries(ENTRIES)
        assert read_entries(list(ENTRIES)) == ENTRIES


def test_only_the_damaged_entry_is_lost(path):
    write_entries(ENTRIES)
    path.write_bytes(path.read_bytes().replace(bytes([200, 1, 2, 3]), bytes(4), 1))
    assert list(read_entries(list(ENTRIES))) == list(ENTRIES)[1:]


def test_the_file_stays_within_its_limit_by_dropping_what_was_used_longest_ago(path, monkeypatch):
    monkeypatch.setenv("PYROSET_CACHE_GB", "6e-5")
    first, second, *_, last = ENTRIES
    for key, value in ENTRIES.items():
        write_entries({key: value})
        read_entries([first])
        assert path.stat().st_size <= 60_000
    assert set(read_entries([first, second, last])) == {first, last}


def test_no_cache_a_bad_limit_and_a_folder_that_cannot_be_made(path, monkeypatch):
    monkeypatch.setenv("PYROSET_CACHE_GB", "0")
    write_entries(ENTRIES)
    assert not path.exists()
    monkeypatch.setenv("PYROSET_CACHE_GB", "2 GB")
    with pytest.raises(PyrosetError, match="PYROSET_CACHE_GB must be a number"):
        write_entries(ENTRIES)
    monkeypatch.delenv("PYROSET_CACHE_GB")
    path.touch()
    monkeypatch.setenv("PYROSET_CACHE", str(path / "below"))
    write_entries(ENTRIES)
    assert read_entries(list(ENTRIES)) == {}
