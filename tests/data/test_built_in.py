import gzip
import hashlib
import io
import logging
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from pyroset import PyrosetError
from pyroset.data import mnist
from pyroset.data.location import Location
from pyroset.data.mnist import download
from tests.data.folders import idx_bytes, noise, save_tree

CONTENT = b"the archive"
MD5 = hashlib.md5(CONTENT).hexdigest()
REAL_MIRRORS = mnist.mirrors


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(mnist, "mirrors", dict)


@pytest.fixture
def server():
    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path == "/gone" else 200)
            self.end_headers()
            self.wfile.write({"/good": CONTENT, "/cut": CONTENT[:4]}.get(self.path, b"<html>Sorry</html>"))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Mirror) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_a_bad_mirror_gives_way_to_the_next(server, tmp_path):
    download([f"{server}/{name}" for name in ("page", "gone", "cut", "good")], MD5, tmp_path / "a.gz")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.gz": CONTENT}


def test_a_failed_download_leaves_nothing(server, tmp_path):
    with pytest.raises(PyrosetError, match=r"cannot download a\.gz \(wrong checksum; HTTP Error 404"):
        download([f"{server}/page", f"{server}/gone"], MD5, tmp_path / "mnist/a.gz")
    assert not list(tmp_path.iterdir())


def test_only_missing_files_are_fetched(server, tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "mirrors", lambda: dict.fromkeys(REAL_MIRRORS(), ([f"{server}/good"], MD5)))
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"mine")
    mnist.fetch_missing(tmp_path)
    assert sorted(path.read_bytes() for path in tmp_path.glob("*/*")) == [b"mine", *[CONTENT] * 6]


def test_with_no_network_it_says_which_files_to_put_where(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        mirror = [f"http://127.0.0.1:{deaf.getsockname()[1]}/"], MD5
        monkeypatch.setattr(mnist, "mirrors", lambda: dict.fromkeys(REAL_MIRRORS(), mirror))
        error = cli("fit", "mnist", "--data-dir", tmp_path / "data", code=1).stderr.splitlines()[-1]
    assert "put mnist/train-images-idx3-ubyte.gz, " in error
    assert f"notmnist/notMNIST_small.tar.gz under {tmp_path / 'data'}" in error
    assert not list(tmp_path.iterdir())


def test_a_file_placed_by_hand_is_checked_by_its_structure(tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "fetch_missing", lambda _: None)
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(noise(3))))
    with pytest.raises(PyrosetError, match="holds 3 images, not 60,000"):
        mnist.load_mnist(tmp_path)
    (tmp_path / "letters.tar.gz").write_text("<html>")
    with pytest.raises(PyrosetError, match=r"cannot read .*letters\.tar\.gz"):
        mnist.read_notmnist(tmp_path / "letters.tar.gz")


def test_notmnist_counts_its_empty_files_and_duplicates(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(mnist, "LABELLED", 1)
    monkeypatch.setattr(mnist, "UNLABELLED", 1)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("A/empty.png"))
        for index, glyph in enumerate(noise(3, shape=(28, 28))[[0, 1, 2, 2, 2]]):
            Image.fromarray(glyph).save(file := io.BytesIO(), "PNG")
            member = tarfile.TarInfo(f"A/{index}.png")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))
    with caplog.at_level(logging.INFO, "pyroset"):
        assert len(mnist.read_notmnist(tmp_path / "a.tar.gz")) == 3
    assert "skipped 1 empty files and 2 duplicates" in caplog.text


@pytest.mark.real_data
def test_the_paper_s_splits(real_data, caplog):
    with caplog.at_level(logging.INFO, "pyroset"):
        data = Location.of("mnist", None, None, str(real_data)).load()
    parts = (
        data.train,
        data.part("val"),
        data.part("test"),
        data.negatives,
        data.part("unlabeled"),
        data.unknown_tests["Fashion-MNIST"],
    )
    assert list(map(len, parts)) == [55_000, 5_000, 10_000, 4_000, 10_000, 10_000]
    assert data.train.labels[:3].tolist() == ["5", "0", "4"]
    assert "skipped 2 empty files" in caplog.text


def test_the_demo_s_parts_all_have_the_digits_size_and_grey_levels():
    data = Location("demo").load()
    levels = np.unique(data.train.sources[0].values)
    for images in (data.negatives, *data.unknown_tests.values()):
        assert images.sources[0].values.shape[1:] == (8, 8, 1)
        assert np.isin(images.sources[0].values, levels).all()


def test_a_folder_wins_over_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(save_tree(tmp_path, "demo/a/1.png"))
    assert Location.of("demo", None, None, None).load().train.labels.tolist() == ["a"]
