"""Whenever a fit is stopped, and whatever runs beside it, nothing is lost and what it says is true."""

import os
import signal
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import pyroset
from pyroset.base import ownership
from pyroset.cli.tables import metrics_table
from pyroset.runs.run import Run
from tests.runs.test_run import contents
from tests.synthetic import blobs

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@pytest.fixture
def fit(cli, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", lambda *_, **__: None)

    def run(classes, *options, code=0):
        features, labels = blobs(60 * classes, classes=classes + 1)
        np.savez(f"{classes}.npz", features, np.where(labels == classes, "unknown", labels.astype(str)))
        quick = ("--encoder", "none", "--recipe", "paper", "--guide", "map", "--option", "guide.min_steps=5")
        return cli("fit", f"{classes}.npz", *quick, *options, code=code)

    return run


@pytest.fixture(autouse=True)
def _signals_as_in_a_terminal():
    before = {number: signal.signal(number, signal.SIG_DFL) for number in SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize(
    "step",
    ["runs.creating.fit_model", "analysis.diagnostics.diagnose", "report.write_report", "base.ownership._record"],
)
def test_until_the_last_step_a_signal_leaves_the_earlier_run_and_says_so(fit, monkeypatch, step, number):
    fit(2, "--out", "runs/run")
    before = contents(Path("runs"))
    monkeypatch.setattr(f"pyroset.{step}", lambda *_, **__: signal.raise_signal(number))
    result = fit(3, "--out", "runs/run", "--force", code=1)
    assert result.stderr.endswith("Error: interrupted: no run was saved, and runs/run is as it was\n")
    assert contents(Path("runs")) == before


def test_after_the_swap_it_says_that_the_new_run_is_saved(fit, monkeypatch):
    fit(2, "--out", "runs/run")
    publish = ownership.publish

    def publish_then_stop(*arguments, **options):
        publish(*arguments, **options)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ownership, "publish", publish_then_stop)
    assert "the new run is saved whole in runs/run" in fit(3, "--out", "runs/run", "--force", code=1).stderr
    assert len(pyroset.load("runs/run").classes) == 3
    assert os.listdir("runs") == ["run"]


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="there is no such signal here")
def test_under_nohup_a_closed_terminal_stops_nothing(fit, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr("pyroset.report.write_report", lambda _: signal.raise_signal(signal.SIGHUP))
    fit(2, "--out", "run")
    assert pyroset.load("run").classes == ["0", "1"]


@pytest.mark.parametrize("step", [("report", "write_report"), ("base.ownership", "publish")], ids=["before", "after"])
def test_a_fit_prints_its_own_results_though_another_replaces_its_folder(fit, monkeypatch, step):
    alone = metrics_table(fit(2, "--out", "alone") and Run.open(Path("alone")).metrics)

    module, name = import_module(f"pyroset.{step[0]}"), step[1]
    real = getattr(module, name)

    def then_another_fit(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        real(*arguments, **options)
        assert alone not in fit(3, "--out", "run", "--force").stdout

    monkeypatch.setattr(module, name, then_another_fit)
    assert alone in fit(2, "--out", "run", "--force").stdout
    run = Run.open(Path("run"))
    assert run.record["classes"] == pyroset.load("run").classes


def test_two_fits_with_no_out_get_a_folder_each(fit, monkeypatch):
    def other_fit(_):
        monkeypatch.setattr("pyroset.report.write_report", str)
        fit(2, "--seed", 1)

    monkeypatch.setattr("pyroset.report.write_report", other_fit)
    assert "pyroset predict runs/2-map-2 " in fit(2).stdout
    assert [Run.open(Path("runs", name)).settings.seed for name in sorted(os.listdir("runs"))] == [1, 0]
