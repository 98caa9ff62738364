"""The review page's server, without a browser."""

import http.client
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyroset
from pyroset import PyrosetError
from pyroset.data.scale import InputScale
from pyroset.labelling.review import queues
from pyroset.labelling.review.desk import _checked
from pyroset.labelling.review.label_file import LabelFile
from pyroset.labelling.review.memory import Memory
from pyroset.labelling.review.refit import folder_after
from pyroset.labelling.table import fingerprint, read_labels
from pyroset.runs.run import Run
from tests.data.folders import save_images
from tests.deploy.test_server import Client
from tests.synthetic import MISLABELLED, bars


def ask(port, path, content=None, method=None, **headers):
    own = {"Origin": f"http://127.0.0.1:{port}", "Content-Type": "application/json"} if content or method else {}
    headers = {key: x for key, x in (own | {k.replace("_", "-"): x for k, x in headers.items()}).items() if x}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method or ("POST" if content else "GET"), path, content and json.dumps(content), headers)
        answer = connection.getresponse()
        body = answer.read()
    return answer.status, json.loads(body) if answer.headers["content-type"] == "application/json" else answer.headers


def test_the_queues_are_those_of_suggest_and_audit(review, run, pool, monkeypatch):
    monkeypatch.setattr(queues, "BATCH_SIZE", 16)
    shutil.copy(pool / "0.png", pool / "copy.png")
    save_images(pool / "used", bars(301)[0][:3])
    desk, port = review(pool)
    model, files, found = pyroset.load(run), [pool / f"{n}.png" for n in range(70)], ask(port, "/queues")[1]

    def numbers(keys):
        return [files.index(Path(desk.card(key).source)) for key in keys]

    assert found["n_scored"] == 70
    assert numbers(found["suggestions"][:10]) == model.suggest(files, count=10).tolist()
    assert [sorted(numbers(x)) for x in found["groups"]] == [sorted(x) for x in model.group_unknowns(files)]
    rejected = {key for key in found["suggestions"] if desk.card(key).guess == "unknown"}
    assert set(found["ungrouped"]) == rejected.difference(*found["groups"])
    assert {desk.card(key).source for key in found["suspects"]} >= {
        name for name in Run.open(run).audit().names if int(name.rpartition("[")[2][:-1]) in MISLABELLED
    }


def test_it_answers_only_its_own_page(review, run, pool):
    desk, port = review(pool)
    key = desk.current.queues.ranking.suggestions[0]
    assert "default-src 'self'" in ask(port, "/")[1]["content-security-policy"]
    assert ask(port, "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200  # a link to it
    assert ask(port, "/status", Host="localhost:9")[0] == 200
    for headers in ({"Host": "example.test"}, {"Origin": "http://127.0.0.1:9"}, {"Sec_Fetch_Site": "same-site"}):
        for path in ("/", "/status", f"/images/{key}"):
            assert ask(port, path, **headers)[0] == 403
        assert ask(port, "/labels", {key: "down"}, **headers)[0] == 403
    for origin in (None, "null"):
        assert ask(port, "/refit", method="POST", Origin=origin)[0] == 403
    assert ask(port, "/labels", method="POST", Content_Length=str(2**30))[0] == 413
    assert not (run / "labels.csv").exists()


def test_it_serves_only_the_images_under_review(review, run, pool):
    desk, port = review(pool)
    assert ask(port, f"/images/{desk.current.queues.suspects[0]}")[1]["content-type"] == "image/jpeg"
    tested = fingerprint(Run.open(run).samples.parts()["test"].digests[0])
    for path in (f"/images/{tested}", f"/images/{pool}/0.png", "/images/..%2Frun.json", "/static/..%2Fapp.py", "/docs"):
        assert ask(port, path)[0] == 404
    assert ask(port, "/labels", {str(pool / "0.png"): "down"}) == (422, {"error": "that image is not under review"})


def test_two_servers_and_a_spreadsheet_lose_no_label(review, run, pool):
    (run / "labels.csv").write_text(f"Source;Label;Note\n{pool / '0.png'};Down;=mine\n")
    (desk, first), (_, second) = review(pool), review(pool)
    keys = [key for key in desk.current.queues.ranking.suggestions if desk.card(key).source != str(pool / "0.png")][:40]
    with ThreadPoolExecutor(8) as tabs:
        assert {x[0] for x in tabs.map(ask, [first, second] * 20, ["/labels"] * 40, ({x: "Across"} for x in keys))} == {
            200
        }
    assert ask(second, "/labels")[1]["labels"] == {"line-2": "down"} | dict.fromkeys(keys, "across")
    assert ask(second, "/status")[1]["new_classes"] == []
    assert read_labels(run / "labels.csv", ["down"], InputScale()).labels.tolist() == ["down", *["across"] * 40]
    assert "Down,'=mine" in (run / "labels.csv").read_text(encoding="utf-8")


def test_a_damaged_file_is_named_and_never_written_over(review, run, pool):
    desk, port = review(pool)
    (run / "labels.csv").write_bytes(content := b"source,label\ncaf\xe9.png,down\n")
    status, answer = ask(port, "/labels", {desk.current.queues.suspects[0]: "down"})
    assert (status, "is not UTF-8" in answer["error"], (run / "labels.csv").read_bytes()) == (422, True, content)
    with pytest.raises(PyrosetError, match="is not UTF-8"):
        review(pool)


@given(st.text(max_size=12) | st.sampled_from(["NA", "=1+1", "'=x", "a;b", " 07", "(DROP)", "a\nb", "x" * 201]))
def test_any_name_is_refused_or_read_back_as_it_was_saved(tmp_path_factory, name):
    folder, classes = tmp_path_factory.mktemp("labels"), ["7", "cat"]
    try:
        saved = _checked(name, set(classes))
    except PyrosetError:
        assert not name.strip() or not name.isprintable() or name in ("NA", "x" * 201)
        return
    LabelFile(folder).update({"": {"source": str(save_images(folder, bars(1)[0])[0]), "label": saved}})
    assert read_labels(folder / "labels.csv", classes, InputScale()).labels.tolist() == [saved]


def test_a_refit_needs_labels_and_can_be_stopped(review, run):
    desk, port = review()
    assert ask(port, "/refit", method="POST") == (422, {"error": "label some images first"})
    desk.label({(key := desk.current.queues.suspects[0]): "(drop)"})
    assert ask(port, "/refit", method="POST")[1]["refit"]["state"] == "running"
    assert ask(port, "/refit", method="POST") == (422, {"error": "a refit is running already"})
    assert "the refit may have read that label" in ask(port, "/labels", {key: None})[1]["error"]
    status = ask(port, "/refit", method="DELETE")[1]
    assert (status["refit"]["state"], status["run"], status["labels"]["count"]) == ("stopped", str(run), 1)
    assert [x.name for x in run.parent.iterdir()] == ["first"]


def test_a_label_follows_a_renamed_file_and_can_be_cleared_for_a_deleted_one(review, run, pool):
    desk, _ = review(pool)
    desk.label(dict.fromkeys(keys := desk.current.queues.ranking.suggestions[:2], "down"))
    Path(desk.card(keys[0]).source).rename(pool / "renamed.png")
    Path(desk.card(keys[1]).source).unlink()
    desk, port = review(pool)
    assert ask(port, f"/cards?key={keys[1]}")[1][keys[1]]["guess"] is None
    desk.label({keys[1]: None})
    desk.start_refit()
    assert read_labels(run / "labels.csv", [], InputScale()).names() == [str(pool / "renamed.png")]


def test_each_refit_gets_a_new_folder(tmp_path):
    (second := folder_after(tmp_path / "cifar-10")).mkdir()
    assert (second.name, folder_after(second).name) == ("cifar-10-refit", "cifar-10-refit-2")


def test_a_digit_keeps_its_class_and_a_free_one_goes_to_the_next(tmp_path):
    (child := tmp_path / "child").mkdir()
    memory = Memory(tmp_path, [])
    assert memory.digits(["m", "z", "typo"])[:4] == ["m", "z", "typo", None]
    assert memory.digits(["a", "m", "z", "typo", "b"])[:5] == ["m", "z", "typo", "a", "b"]
    memory.select({"x1": False})
    inherited = Memory(child, [tmp_path])
    assert inherited.digits(["a", "b", "m", "z"])[:5] == ["m", "z", None, "a", "b"]
    assert (inherited.unselected, Memory(tmp_path, []).unselected) == (set(), {"x1"})


def test_a_client_that_is_still_sending_sees_the_refusal(review):
    Client(review(wait=False)[1])("/labels", bytes(32 << 20), {"Connection": "close"}, status=403)
