"""A real cluster of local processes on loopback, started once."""

import json
import os
import shutil
import signal
import socket
from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest
import torch

from pyroset import PyrosetError
from pyroset.base import cluster
from pyroset.data.sources import read_inputs
from pyroset.deploy import batch
from tests.analysis.test_comparison import QUICK, record_in, save_blobs
from tests.data.folders import save_images
from tests.synthetic import bars

psutil = pytest.importorskip("psutil")
dask = pytest.importorskip("dask")


@pytest.fixture(scope="module")
def one_thread():
    """As the workers have. More would round differently, which can move a p-value by a whole rank."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def client(one_thread):
    before = dict(os.environ)
    with cluster.connect(2, None) as client:
        yield client
    assert {name for name, _ in before.items() ^ os.environ.items()} <= {"PYTEST_CURRENT_TEST"}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Relative names, which the workers, in another folder, could not open as they are."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "_BATCH_SIZE", 4)
    images = bars(90, seed=5)[0]
    save_images(tmp_path / "new", images[:30])[5].write_text("damaged")
    shutil.make_archive("packed", "gztar", save_images(tmp_path / "packed", images[:3])[0].parent)
    np.savez("two.npz", first=images[30:50], second=images[50:70])
    np.savez("one.npz", labels=np.zeros(20), images=images[70:])
    return ["two.npz", "new", "packed.tar.gz", "one.npz"]


def assert_same_rows(rows, expected):
    assert len(rows) == len(expected) == 93
    for row, other in zip(rows, expected, strict=True):
        assert row == pytest.approx(other, abs=1e-4)


def test_a_local_cluster_listens_on_loopback_alone(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    assert len(processes) == 3
    assert {x.laddr.ip for process in processes for x in process.net_connections() if x.status == "LISTEN"} == {
        "127.0.0.1"
    }


def test_local_workers_know_their_numbers(client):
    numbers = [client.submit(cluster.worker_number, workers=[x], pure=False).result() for x in client.nthreads()]
    assert sorted(numbers) == [0, 1]


def test_predict_on_a_scheduler_equals_one_process(cli, client, robust_run, inputs):
    tables = []
    for options in ((), ("--scheduler", client.scheduler.address)):
        cli("predict", robust_run, *inputs, "--out", "a.jsonl", *options)
        with open("a.jsonl") as file:
            tables.append(list(map(json.loads, file)))
    assert_same_rows(*tables)
    loads_by_worker = client.run(lambda: batch._model.cache_info().misses)
    assert max(loads_by_worker.values()) == 1


def test_survey_on_a_scheduler_equals_one_process(cli, client, robust_run, inputs):
    here, there = (
        json.loads(cli("survey", robust_run, "new", "--json", *options).stdout)
        for options in ((), ("--scheduler", client.scheduler.address))
    )
    assert here == there
    assert (here["images"], len(here["unreadable"])) == (29, 1)


def test_compare_on_workers_equals_one_process(cli, client, tmp_path, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    command = ["compare", save_blobs(tmp_path / "blobs.npz"), "--guide", "sgld", "--seeds", 2, *QUICK]
    command += ["--option", "sgld.samples=4", "--option", "sgld.warmup=0"]  # too short to mix
    cli(*command, "--out", tmp_path / "here")
    monkeypatch.setattr(cluster, "connect", lambda workers, _: nullcontext(client if workers == 2 else None))
    monkeypatch.setattr("pyroset.analysis.comparison.runner.Trial", None)  # the workers must do the fitting
    assert "have not mixed" in cli(*command, "--out", tmp_path / "there", "--workers", 2).stderr
    here, there = (
        {row["name"]: row["overall"]["auroc"]["values"] for row in record_in(tmp_path / name)["rows"]}
        for name in ("here", "there")
    )
    assert list(here) == list(there)
    np.testing.assert_allclose(list(here.values()), list(there.values()), atol=1e-3)


def test_killing_a_worker_loses_and_repeats_no_row(client, robust_run, inputs, quiet):
    images, pids = read_inputs(inputs), client.run(os.getpid)
    rows = batch.predict_rows(robust_run, images, "cpu", client)
    got = list(islice(rows, 10))
    held = {address: len(keys) + len(client.processing()[address]) for address, keys in client.has_what().items()}
    victim = max(held, key=held.get)
    assert held[victim]
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):  # how long Dask knocks at a dead worker
        os.kill(pids[victim], signal.SIGKILL)
        got += rows
    assert_same_rows(got, list(batch.predict_rows(robust_run, images, "cpu")))


def test_a_connection_that_ends_is_our_own_error(client):
    with cluster.connect(None, client.scheduler.address) as second:
        results = cluster.ordered_map(second, abs, range(-50, 0))
        assert next(results) == 50
    with pytest.raises(PyrosetError, match="lost the Dask scheduler"):
        list(results)


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(PyrosetError, match="cannot use the Dask scheduler"), cluster.connect(None, address):
            pass
