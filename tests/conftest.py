import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from PIL import Image

import pyroset
from pyroset.cli import main
from pyroset.report import page
from tests.synthetic import MARKUP, MISLABELLED, QUICK_OPTIONS, bars, speckles

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("real_data") and not Path(os.environ.get("PYROSET_DATA", ""), "eurosat").is_dir():
        pytest.skip("needs the public data sets in PYROSET_DATA")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        pytest.skip("needs Chromium on the PATH")
    if item.get_closest_marker("pretrained") and not os.environ.get("PYROSET_TEST_PRETRAINED"):
        pytest.skip("downloads a network; set PYROSET_TEST_PRETRAINED=1")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYROSET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    return Path(os.environ["PYROSET_DATA"])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def bars_file(tmp_path_factory):
    """Three classes, and a class of negatives."""
    images, labels = bars(780)
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    np.savez(path, images=np.concatenate([images, speckles(100)]), labels=[*labels, *["unknown"] * 100])
    return path


@pytest.fixture(scope="session")
def robust_run(cli, bars_file, tmp_path_factory):
    """Shared, so copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "robust"
    cli("fit", bars_file, "--out", folder, "--reject-rate", "0.05", *QUICK_OPTIONS)
    return folder


@pytest.fixture(scope="session")
def paper_run(cli, bars_file, tmp_path_factory):
    """Shared, so copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "paper"
    cli("fit", bars_file, "--out", folder, "--recipe", "paper", *QUICK_OPTIONS)
    return folder


@pytest.fixture(scope="session")
def mislabelled_run(cli, tmp_path_factory):
    """With no negatives, and a class whose name is markup. Shared, so copy it before changing it."""
    folder, (images, labels) = tmp_path_factory.mktemp("mislabelled"), bars(301, classes=("across", "down", MARKUP))
    labels[MISLABELLED] = labels[np.add(MISLABELLED, 1)]
    np.savez(folder / "bars.npz", images=images[:300], labels=labels[:300])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyroset.report.write_report", str)
        cli("fit", folder / "bars.npz", "--out", folder / "run", "--reject-rate", "0.05", *QUICK_OPTIONS)
    return folder / "run"


@pytest.fixture(scope="session")
def model(robust_run):
    return pyroset.load(robust_run, device="cpu")


@pytest.fixture
def quiet():
    """For tests whose tiny data rightly draws warnings that they are not about."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pyroset.PyrosetWarning)
        yield


@pytest.fixture
def undrawn(monkeypatch):
    """The figures by name, built but not rendered: rendering is most of a report's time."""
    figures = {}

    def keep(figure, stem):
        figures[stem.name] = figure
        Image.new("L", (1, 1)).save(png := stem.with_suffix(".png"))
        return page._data_uri(png.read_bytes(), "png")

    monkeypatch.setattr(page, "_save", keep)
    return figures
