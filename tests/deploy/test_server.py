"""A real server on loopback, in a thread where a test must see inside it, and otherwise as the command."""

import http.client
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import pyroset
from pyroset.data.boxes.crops import SIDES
from pyroset.deploy.server import listening, schemas, uploads
from pyroset.deploy.server.app import make_app
from pyroset.deploy.server.limits import Limits
from pyroset.deploy.server.service import Service
from pyroset.model.model import Model
from pyroset.runs.run import Run
from tests.data.folders import encoded, save_images, tiff
from tests.deploy.serving import in_thread, wait_for
from tests.synthetic import bars, speckles

IMAGES = np.concatenate([bars(6, seed=5)[0], speckles(2, seed=5)])
FILES = [encoded(x) for x in IMAGES]


def form(*files, **fields):
    parts = [f'name="{key}"\r\n\r\n{value}'.encode() for key, value in fields.items()]
    parts += [f'name="files"; filename="{name}"\r\n\r\n'.encode() + content for name, content in files]
    body = b"".join(b"--EDGE\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts) + b"--EDGE--\r\n"
    return {"body": body, "headers": {"Content-Type": "multipart/form-data; boundary=EDGE"}}


class Client:
    def __init__(self, port, service=None):
        self.port, self.service = port, service

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def __call__(self, path, body=None, headers=None, status=200):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            answer = connection.getresponse()
            content = answer.read()
        assert answer.status == status, content
        return json.loads(content) if answer.headers["content-type"] == "application/json" else content.decode()

    def metrics(self):
        samples = (x for family in text_string_to_metric_families(self("/metrics")) for x in family.samples)
        return {(x.name.removeprefix("pyroset_"), *x.labels.values()): x.value for x in samples}


@pytest.fixture
def serve(model, robust_run):
    with ExitStack() as stack:

        def start(token=None, **limits):
            service = Service(model, Run.open(robust_run).training_images(), Limits(**limits))
            return Client(stack.enter_context(in_thread(make_app(service, token))), service)

        yield start


@contextmanager
def model_busy(client):
    release = threading.Event()
    client.service._batcher.in_turn(release.wait)
    try:
        yield
    finally:
        release.set()


def assert_same(rows, expected):
    assert [list(x) for x in rows] == [list(x) for x in expected]
    for row, right in zip(rows, expected, strict=True):
        assert row == {key: pytest.approx(x, 1e-4, 1e-4) if isinstance(x, float) else x for key, x in right.items()}


def huge():
    Image.new("1", (9000, 9000)).save(content := io.BytesIO(), "png")
    return content.getvalue()


def test_answers_are_the_commands_and_a_bad_image_gets_its_own_error(serve, cli, robust_run, tmp_path):
    paths = save_images(tmp_path, IMAGES)
    paths[1].write_bytes(FILES[1][:60])
    paths[2].write_bytes(b"")
    paths[3].write_bytes(huge())
    Image.fromarray(IMAGES[4]).resize((700, 900)).convert("RGB").save(paths[4], "jpeg")
    client, out, files = serve(), tmp_path / "out.jsonl", [(x.as_posix(), x.read_bytes()) for x in paths]
    for query, options in [("", []), ("?reject_rate=0.6&coverage=0.8", ["--reject-rate", 0.6, "--coverage", 0.8])]:
        cli("predict", robust_run, *(name for name, _ in files), "--out", out, *options)
        answer = client(f"/predict{query}", **form(*files))
        schemas.Predictions.model_validate(answer)
        assert set(answer["predictions"][0]) | {"label_set", "parent", *SIDES} == set(schemas.Prediction.model_fields)
        assert_same(answer["predictions"], list(map(json.loads, out.read_text().splitlines())))
    assert [bool(x["error"]) for x in answer["predictions"]] == [False, True, True, True, False, False, False, False]
    as_field = client("/predict", **form(*files, reject_rate=0.6))["predictions"]
    assert [x["label"] for x in as_field] == [x["label"] for x in answer["predictions"]]
    (alone,) = client("/predict", FILES[0], {"Content-Type": "application/x-www-form-urlencoded"})["predictions"]
    assert (alone["source"], alone["p_value"]) == ("body", as_field[0]["p_value"])


def test_each_box_is_answered_as_its_crop(serve):
    client, scene = serve(queue=9), encoded(np.hstack(IMAGES[:3]))
    boxes, alone = (
        [[0, 0, 12, 12], [24, -5, 50, 12], [5, 5, 5, 9]],
        client("/predict", **form(*zip("abc", FILES, strict=False))),
    )
    for path, key in (("/predict", "predictions"), ("/explain", "explanations")):
        first, last, empty = client(f"{path}?boxes={json.dumps(boxes).replace(' ', '')}", scene)[key]
        assert [first["p_value"], last["p_value"]] == [x["p_value"] for x in alone["predictions"][::2]]
        assert [last[side] for side in SIDES] == [24, 0, 36, 12]
        assert "empty" in empty["error"]
    files = ("a", scene), ("b", scene), ("c", b"no image")
    rows = client("/predict", **form(*files, boxes=[[], boxes[:2], boxes[:1]]))["predictions"]
    assert [(x["source"], bool(x["error"])) for x in rows] == [("b", False), ("b", False), ("c", True)]
    assert client("/predict?boxes=[]", scene) == {"predictions": []}
    for given, status, cause in [
        ("left", 422, "must be JSON"),
        (7, 422, "must be JSON"),
        ([[1, 2, 3]], 422, "shape [N, 4]"),
        ([[0.1, 0.1, 0.5, 0.5]], 422, "shares of the image"),
        ([boxes, boxes], 422, "a list for each of the 1 files"),
        (boxes[:1] * 10, 413, "9 boxes at most"),
    ]:
        assert cause in client("/predict", **form(files[0], boxes=given), status=status)["error"]
    assert client.service.intake.n_images == 0


def test_deep_files_are_read_as_their_twin_and_a_raw_one_is_refused(serve):
    colour = IMAGES[0, ..., None].repeat(3, 2)
    files = [
        ("a.png", FILES[0]),
        ("b.tif", tiff(colour.astype(np.uint16) * 257, planarconfig="separate")),
        ("c.tif", tiff(1 - IMAGES[0] / 255, photometric="miniswhite")),
        ("d.nef", tiff(colour)),
    ]
    *rows, raw = serve()("/predict", **form(*files))["predictions"]
    assert_same([row | {"source": "a.png"} for row in rows], [rows[0]] * 3)
    assert rows[0]["error"] is None
    assert raw["error"].startswith("raw camera files")


def test_a_path_in_a_request_is_only_text(serve, tmp_path):
    client, (path,) = serve(), save_images(tmp_path, IMAGES[:1])
    for request in ({"body": str(path).encode()}, form((path.as_posix(), b""))):
        (row,) = client("/predict", **request)["predictions"]
        assert row["error"]
        assert row["label"] is None
    assert "holds no file" in client("/predict", **form(file=path), status=400)["error"]
    assert "path" in client(f"/predict?path={path.name}", FILES[0], status=422)["error"]


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(serve, model):
    client, rates = serve(), [0.05] * 6 + [0.9] * 2
    with ThreadPoolExecutor(8) as pool, model_busy(client):
        answers = []
        for content, rate in zip(FILES[::-1], rates, strict=True):
            answers.append(pool.submit(client, f"/predict?reject_rate={rate}", content))
            wait_for(lambda: len(client.service._batcher._waiting) == len(answers))
    for image, rate, answer in zip(IMAGES[::-1], rates, answers, strict=True):
        expected, (row,) = model.predict(image[None], reject_rate=rate), answer.result()["predictions"]
        assert (row["label"], row["unknown_score"]) == (
            expected.label[0],
            pytest.approx(expected.unknown_score[0], abs=1e-3),
        )
    metrics = client.metrics()
    assert (metrics["batch_size_count",], metrics["batch_size_sum",], metrics["queued_images",]) == (2, 8, 0)


def test_explain(serve, robust_run):
    expected = pyroset.load(robust_run).explain(IMAGES[[0, 7]])
    client = serve()
    answer = client("/explain", **form(("a", FILES[0]), ("b", b"bad"), ("c", FILES[7])))
    schemas.Explanations.model_validate(answer)
    (first, bad, last), optional = answer["explanations"], ("parent", "left", "top", "right", "bottom")
    assert list(first) == list(bad) == [x for x in schemas.Explanation.model_fields if x not in optional]
    assert [first["sentence"], last["sentence"]] == expected.sentences
    np.testing.assert_allclose([first["heat_map"], last["heat_map"]], expected.heat_maps, atol=1e-3)
    assert {name: x["part"] for name, x in last["scores"].items()} == pytest.approx(
        dict(expected.scores.iloc[1]), abs=1e-4
    )
    sources = [x["source"] for x in first["nearest"] + last["nearest"]]
    assert [Path(x).name for x in sources] == [Path(x).name for x in expected.nearest["source"]]
    assert client("/model")["drift"]["images"] == 0


@pytest.mark.parametrize("home", ["/home/me/", "C:\\Users\\me\\"])
def test_no_answer_tells_where_the_machine_keeps_its_files(serve, monkeypatch, home):
    client = serve()
    training = client.service._training
    client.service._training = replace(training, names=np.full(len(training.names), f"{home}photos/cat/1.jpg"))
    assert {x["source"] for x in client("/explain", FILES[0])["explanations"][0]["nearest"]} == {"cat/1.jpg"}
    for name, told in [
        (f"hf:{home}dino", "hf:dino"),
        (f"timm:local-dir:{home}vit", "timm:local-dir:vit"),
        ["hf:a/b"] * 2,
    ]:
        monkeypatch.setitem(client.service.model.provenance["settings"]["encoder"], "name", name)
        assert client("/model")["settings"]["encoder"]["name"] == told


@pytest.mark.parametrize("option", ["reject_rate", "coverage"])
def test_a_number_out_of_range_is_refused(serve, option):
    client = serve()
    for value in ("0", "-0.0", "-1", "1", "1e308", "1e999", "9" * 400, "inf", "-inf", "nan", "1e-999", "0x1", "%00"):
        client(f"/predict?{option}={value}", FILES[0], status=422)
        client("/predict", **form(("a", FILES[0]), **{option: value}), status=422)
    client(f"/predict?{option}=0.9999999999999999", FILES[0], status=200 if option == "reject_rate" else 422)


@pytest.mark.parametrize(("option", "status"), [("reject_rate", 422), ("coverage", 200)])
def test_a_tiny_number_is_no_failure_of_the_server(serve, option, status):
    client = serve()
    for value in ("1e-17", "1e-300", "1e-320", "5e-324"):
        client(f"/predict?{option}={value}", FILES[0], status=status)


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
def test_a_client_that_is_still_sending_sees_an_early_answer(serve, connection):
    client, body = serve("t", body_mb=1, queue=1), bytes(32 << 20)  # more than the sockets' buffers hold
    headers = {"Authorization": "Bearer t", "Connection": connection}
    client("/predict", body, {"Connection": connection}, status=401)
    client("/nowhere", body, headers, status=404)
    client("/predict", body, headers, status=413)
    client("/predict", iter([body]), headers, status=413)
    client("/predict?reject_rate=five", body, headers, status=422)
    with ThreadPoolExecutor() as pool, model_busy(client):
        pool.submit(client, "/predict", FILES[0], headers)
        wait_for(lambda: client.service._batcher._waiting)
        client("/predict", iter([body]), headers, status=503)


def test_a_refused_body_that_never_ends_is_not_waited_for(serve, monkeypatch):
    monkeypatch.setattr(listening, "SECONDS_TO_LINGER", 0.05)
    with socket.create_connection(("127.0.0.1", serve().port), 60) as sender:
        sender.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % 2**50)
        assert sender.recv(12) == b"HTTP/1.1 413"
        with pytest.raises(ConnectionError):
            wait_for(lambda: sender.sendall(bytes(1 << 16)))


def test_a_connection_whose_body_was_read_stays_open(serve):
    with serve().connect() as connection:
        for method, path, body in [("POST", "/predict", FILES[0]), ("GET", "/health", None)] * 2:
            connection.request(method, path, body)
            (answer := connection.getresponse()).read()
            assert (answer.status, answer.will_close) == (200, False)


def test_each_limit_and_mistake_has_its_status_and_leaves_no_place_taken(serve, monkeypatch):
    client = serve(body_mb=1, files=3, queue=4)
    for path, request, status, cause in [
        ("/predict", {"body": bytes(2 << 20)}, 413, "limit of 1 MB"),
        ("/predict", {"body": iter([bytes(1 << 19)] * 3)}, 413, "limit of 1 MB"),
        ("/predict", {"body": b"", "headers": {"Content-Length": str(1 << 40)}}, 413, "limit of 1 MB"),
        ("/explain", form(*[("a", FILES[0])] * 4), 413, "3 files at most"),
        ("/predict", {"body": huge()}, 413, "9000×9000 pixels"),
        ("/predict", {"body": b""}, 400, "empty"),
        ("/predict", form(("a", FILES[0])) | {"body": b"no parts"}, 400, "malformed"),
        (
            "/predict",
            form(("a", FILES[0]), ("b", FILES[1])) | {"headers": {"Content-Type": "multipart/form-data"}},
            400,
            "boundary",
        ),
        ("/predict?reject_rate=five", {"body": FILES[0]}, 422, "reject_rate"),
        ("/predict?reject_rate=nan", {"body": FILES[0]}, 422, "between 0 and 1"),
        ("/predict?reject_rate=0.0001", {"body": FILES[0]}, 422, "9,999 calibration images"),
        ("/predict?coverage=0.9999", {"body": FILES[0]}, 422, "a coverage of"),
        ("/predict", form(("a", FILES[0]), rate=0.5), 422, "rate"),
        ("/nowhere", {}, 404, "Not Found"),
    ]:
        assert cause in client(path, **request, status=status)["error"]
    whole = form(("a", FILES[0]), ("b", FILES[1]))
    assert "cut short" in client("/predict", whole["body"][:-30], whole["headers"], status=400)["error"]
    monkeypatch.setattr(uploads, "SECONDS_TO_SEND", 0.05)
    client("/predict", b"a start", {"Content-Length": "100"}, status=408)
    assert (client.service.intake.n_images, client.service.intake._n_bytes) == (0, 0)
    assert client.metrics()["requests_total", "other", "404"] == 1


def test_a_full_queue_refuses_at_once_and_loses_nothing_it_took(serve):
    client = serve(files=3, queue=4)
    with ThreadPoolExecutor() as pool, model_busy(client):
        taken = pool.submit(client, "/predict", **form(*[("a", FILES[0])] * 3))
        wait_for(lambda: client.service.intake.n_images == 3)
        assert "queue is full" in client("/predict", **form(*[("a", FILES[0])] * 2), status=503)["error"]
        assert client("/health")["status"] == "ok"
    assert len(taken.result()["predictions"]) == 3


def test_a_failure_of_the_model_is_answered_and_the_next_request_too(serve, monkeypatch):
    client = serve()
    with monkeypatch.context() as patch:
        patch.setattr(Model, "predict_features", lambda *_: 1 / 0)
        client("/predict", FILES[0], status=500)
    assert client("/predict", FILES[0])["predictions"][0]["label"] == "across"


def test_the_token_guards_all_but_health_and_the_interface(serve):
    client = serve("secret")
    for path, body in [("/predict", FILES[0]), ("/explain", FILES[0]), ("/model", None), ("/metrics", None)]:
        for given in ("", "Bearer wrong", "Bearer sécret", "Basic secret"):
            client(path, body, {"Authorization": given}, status=401)
        client(path, body, {"Authorization": "Bearer secret"})
    assert client("/health") == {"status": "ok", "drift_alarm": False}
    paths = client("/openapi.json")["paths"]
    assert set(paths) == {"/predict", "/explain", "/model", "/metrics", "/health"}
    assert [x["name"] for x in paths["/predict"]["post"]["parameters"]] == ["reject_rate", "boxes", "coverage"]


def test_drift_is_counted_at_the_promised_rate_whatever_a_request_asks(serve, model, caplog):
    client = serve()
    client("/predict?reject_rate=0.9", **form(*[("a", encoded(x)) for x in bars(30, seed=9)[0]]))
    described = client("/model")
    assert described["classes"] == model.classes
    assert described["drift"] == {
        "promised_rate": 0.05,
        "images": 30,
        "rejected": pytest.approx(0.05, abs=0.1),
        "alarm": False,
    }
    for seed in (8, 9):
        client("/predict", **form(*[("a", encoded(x)) for x in speckles(15, seed)], ("bad", b"?")))
    metrics = client.metrics()
    assert (metrics["drift_alarm",], metrics["promised_reject_rate",], metrics["images_total", "error"]) == (1, 0.05, 2)
    assert metrics["recent_rejected_share",] == pytest.approx(0.5, abs=0.06)
    assert client("/health")["drift_alarm"]
    assert caplog.text.count("Drift:") == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_the_command_listens_on_loopback_and_sigterm_finishes_what_is_in_flight(robust_run):
    command = [sys.executable, "-m", "pyroset", "serve", robust_run, "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PYROSET_TOKEN": "t"}
    ) as server:
        try:
            client = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1]))
            client("/model", status=401)
            headers = {"Authorization": "Bearer t"}
            with client.connect() as connection:
                connection.request("POST", "/predict", FILES[0][:9], headers | {"Content-Length": len(FILES[0])})
                wait_for(lambda: "pyroset_queued_images 1.0" in client("/metrics", headers=headers))
                server.send_signal(signal.SIGTERM)
                wait_for(lambda: is_closed(client.port))
                connection.send(FILES[0][9:])
                assert json.load(connection.getresponse())["predictions"][0]["label"] == "across"
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize(("is_loopback", "token", "warns"), [(False, "", True), (False, "t", False), (True, "", False)])
def test_it_warns_if_exposed_without_a_token(cli, robust_run, monkeypatch, is_loopback, token, warns):
    monkeypatch.setattr(listening, "is_loopback", lambda _: is_loopback)
    monkeypatch.setattr(listening, "run", lambda _, listener: listener.close())
    monkeypatch.setenv("PYROSET_TOKEN", token)
    assert ("set PYROSET_TOKEN" in cli("serve", robust_run, "--port", 0).stderr) == warns


def test_what_cannot_be_served_is_refused_in_a_line(cli, robust_run, monkeypatch):
    features = Path(__file__).parents[1] / "released" / "format-1" / "runs" / "features"
    assert "this model takes features" in cli("serve", features, "--port", 0, code=1).stderr
    with listening.listen("127.0.0.1", 0) as taken:
        assert "cannot listen on 127.0.0.1" in cli("serve", robust_run, "--port", taken.getsockname()[1], code=1).stderr
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in cli("serve", robust_run, code=1).stderr
