import shutil
from contextlib import ExitStack, closing

import numpy as np
import pytest
from playwright.sync_api import expect

from pyroset.data.samples import NO_SAMPLES
from pyroset.data.sources import read_inputs
from pyroset.labelling.review.app import make_app
from pyroset.labelling.review.desk import Desk
from tests.data.folders import save_images
from tests.deploy.serving import in_thread, wait_for
from tests.synthetic import bars, frames, speckles


@pytest.fixture
def run(mislabelled_run, tmp_path):
    return shutil.copytree(mislabelled_run, tmp_path / "first")


@pytest.fixture
def pool(tmp_path):
    """30 known images, 20 of no class, and 20 of a new one."""
    save_images(tmp_path / "pool", np.concatenate([bars(30, seed=9)[0], speckles(20, seed=9), frames(20)]))
    return tmp_path / "pool"


@pytest.fixture
def review(run):
    """Serves the review of `run`, and gives its desk and port."""
    with ExitStack() as stack:

        def start(pool=None, *, wait=True, run=run):
            desk = stack.enter_context(
                closing(Desk(run, read_inputs([str(pool)]) if pool else NO_SAMPLES, "cpu", None))
            )
            queues = desk.current.queues
            wait_for(lambda: not wait or not (queues.scoring.is_running or queues.auditing.is_running))
            return desk, stack.enter_context(in_thread(make_app(desk)))

        yield start


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, open a dialog, or ask anything of another origin."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def open_tab(port):
        page, origin = context.new_page(), f"http://127.0.0.1:{port}/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else faults.append(dialog))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(origin)
        expect(page.locator("#run")).not_to_be_empty()
        return page

    yield open_tab
    context.close()
    assert faults == []
