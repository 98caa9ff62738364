import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data import archives
from pyroset.data.location import Location
from pyroset.data.pixels import Frame
from pyroset.data.sources import read_inputs
from tests.data.folders import encoded, noise, save_tree

PNG = encoded(noise(1)[0])


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_what_its_folder_gives(tmp_path, kind):
    root = save_tree(tmp_path / "pets", "é/10.png", "é/2.png", "dog/no extension", "__MACOSX/dog/._1.png", ".DS_Store")
    path = shutil.make_archive(tmp_path / "pets", kind, root)
    folder, packed = (Location(str(x)).load() for x in (root, path))
    assert (Location(path).name, packed.train.labels.tolist()) == ("pets", ["dog", "é", "é"])
    assert packed.train.names() == [f"{path}/{name}" for name in ("dog/no extension", "é/2.png", "é/10.png")]
    np.testing.assert_array_equal(packed.train.read(Frame(8, 8, 1)), folder.train.read(Frame(8, 8, 1)))


def test_names_as_windows_and_macos_write_them(tmp_path):
    path = zipped(tmp_path / "a.ZIP", {"pets\\": "", "pets\\cat\\1.png": PNG, "pets\\XX\\1.png": PNG})
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()))  # UTF-8, without the flag that says so
    assert Location(str(path)).load().classes == ["cat", "é"]
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\x82\x82"))
    with pytest.raises(PyrosetError, match="not UTF-8; unpack it"):
        Location(str(path)).load()


def test_nothing_is_written_under_a_member_s_name_and_no_link_is_followed(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "mine.png").write_bytes(PNG)
    with tarfile.open(tmp_path / "in/a.tar", "w") as archive:
        member, link = tarfile.TarInfo("../out.png"), tarfile.TarInfo("link.png")
        member.size, link.type, link.linkname = len(PNG), tarfile.SYMTYPE, str(tmp_path / "mine.png")
        archive.addfile(member, io.BytesIO(PNG))
        archive.addfile(link)
    with pytest.warns(PyrosetWarning, match="left out 1 links"):
        assert len(read_inputs([str(tmp_path / "in/a.tar")]).identified()) == 1
    assert sorted(x.name for x in tmp_path.rglob("*")) == ["a.tar", "in", "mine.png"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 150), ("MAX_FILES", 1)])
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, kind, limit, value):
    path = shutil.make_archive(tmp_path / "a", kind, save_tree(tmp_path / "data", "a/1.png", "a/2.png"))
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(PyrosetError, match=r"more than the limit of .* unpack it"):
        read_inputs([path])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_an_archive_that_was_cut_short_is_refused(tmp_path, kind, share):
    root = save_tree(tmp_path / "data", *(f"a/{i}.png" for i in range(40)))
    path = tmp_path / shutil.make_archive(tmp_path / "a", kind, root)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size) // 512 * 512])
    with pytest.raises(PyrosetError, match=f"cannot read {path}"):
        read_inputs([str(path)])
