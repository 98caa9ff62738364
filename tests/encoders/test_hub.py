"""Which commit of a model is fetched, and what is said if none can be, against a hub on loopback."""

import hashlib
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, file_download, hf_hub_download

import pyroset
from pyroset import PyrosetError
from pyroset.encoders.catalogue import DINOV2, fetch_pretrained
from pyroset.encoders.rebuilding import rebuild
from tests.encoders.tiny import QUICK, SQUARE, noise, save_timm

PINNED, NEWER = "ed25f3a31f01632728cabb09d1542f84ab7b0056", "b" * 40


class Hub(BaseHTTPRequestHandler):
    """Every model has the files of `server.folder`, at two commits."""

    def do_GET(self):
        *_, revision, file = self.path.split("/")
        self.server.asked.append(revision)
        commit, path = self.server.main if revision == "main" else revision, self.server.folder / file
        content = path.read_bytes() if path.exists() else b""
        status, headers = 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        if commit not in (PINNED, NEWER):
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif not content:
            status, headers = 404, {"X-Error-Code": "EntryNotFound"}
        status, headers = self.server.refusal or (status, headers)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content) * (status == 200)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and status == 200:
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_dinov2):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.main, server.refusal, server.asked = Path(tiny_dinov2[3:]), NEWER, None, []
        url = f"http://127.0.0.1:{server.server_port}"
        for module in (constants, file_download):  # older releases read it from the latter
            template = url + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.usefixtures("quiet")
def test_the_default_is_pinned_and_a_model_keeps_its_revision(hub, tmp_path):
    pyroset.fit(noise(40, 16, 16, 3), [0, 1] * 20, **QUICK).save(path := tmp_path / "model.safetensors")
    assert set(hub.asked) == {PINNED}
    assert pyroset.load(path).encoder.revision == PINNED


@pytest.mark.parametrize(
    ("name", "revision"), [("hf:a/b", NEWER), (f"hf:a/b@{PINNED}", PINNED), (f"{DINOV2}@main", NEWER)]
)
def test_every_file_comes_from_the_commit_that_is_recorded(hub, name, revision):
    assert fetch_pretrained(name, SQUARE, None).revision == hub.asked[-1] == revision


@pytest.mark.parametrize(
    ("name", "revision"), [("test_resnet.r160_in1k", NEWER), ("hf-hub:a/b", NEWER), (f"hf-hub:a/b@{PINNED}", PINNED)]
)
def test_the_commit_that_timm_read_is_recorded(hub, tmp_path, name, revision):
    save_timm(folder := tmp_path / "timm", "test_resnet", 32)
    hub.folder = folder
    assert fetch_pretrained(f"timm:{name}", SQUARE, None).revision == revision


@pytest.mark.parametrize("name", ["hf:a/b", "timm:hf-hub:a/b", "timm:test_resnet.r160_in1k"])
def test_the_size_of_a_download_is_said_before_it_starts_and_only_then(hub, tmp_path, monkeypatch, name):
    if name.startswith("timm"):
        save_timm(folder := tmp_path / "timm", "test_resnet", 32)
        hub.folder = folder
    said, weights = [], lambda: list((tmp_path / "cache").rglob("model.safetensors"))
    monkeypatch.setattr("pyroset.encoders.hub.note", lambda text: said.append((text.rpartition(": ")[2], weights())))
    for _ in range(2):
        fetch_pretrained(name, SQUARE, None)
    assert said == [(f"{math.ceil((hub.folder / 'model.safetensors').stat().st_size / 1e6)} MB", [])]


def test_a_folder_or_an_earlier_model_has_no_revision(tiny_dinov2):
    spec = (encoder := fetch_pretrained(tiny_dinov2, SQUARE, None)).spec()
    assert spec.pop("revision") is rebuild(spec, encoder.state_dict()).revision is None


def test_a_cache_that_was_filled_by_name_serves_with_no_request(hub):
    hub.main = PINNED
    for file in hub.folder.iterdir():
        hf_hub_download(DINOV2[3:], file.name)
    hub.asked.clear()
    assert (fetch_pretrained(DINOV2, SQUARE, None).revision, hub.asked) == (PINNED, [])


@pytest.mark.parametrize("side", [16, 80])
def test_with_no_connection_and_no_cache_auto_refuses(hub, monkeypatch, side):
    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)  # or the client would try again for a while
    with pytest.raises(PyrosetError, match=r"dinov2-small .*cannot be reached.*--encoder autoencoder"):
        pyroset.fit(noise(40, side, side, 3), [0, 1] * 20)


@pytest.mark.parametrize("name", ["hf:a/b", "timm:hf-hub:a/b", "timm:test_resnet.r160_in1k"])
@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, "it is gated.*HF_TOKEN"),
        (403, {"X-Error-Code": "GatedRepo"}, "it is gated"),
        (401, {"X-Error-Code": "RepoNotFound"}, "no such model, or it is private"),
        (404, {"X-Error-Code": "RevisionNotFound"}, "no such revision"),
        (404, {"X-Error-Code": "EntryNotFound"}, r"404 for \w+\.\w+"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "401 .*Invalid credentials"),
        (403, {"X-Error-Message": "This token may not read that"}, "403 .*This token may not read that"),
    ],
)
def test_a_refusal_gives_its_cause_in_one_line(hub, name, status, headers, cause):
    hub.refusal = status, headers
    with pytest.raises(PyrosetError, match=cause) as raised:
        fetch_pretrained(name, SQUARE, None)
    assert "\n" not in str(raised.value)
