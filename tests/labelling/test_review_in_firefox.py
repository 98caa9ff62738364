"""The review page's main path in Firefox, which Playwright cannot drive unless it is its own build."""

import shutil
import socket

import pytest

from pyroset.labelling.review.label_file import LabelFile
from tests.deploy.serving import wait_for

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not FIREFOX, reason="needs Firefox on the PATH")


@pytest.fixture
def firefox(tmp_path):
    Marionette = pytest.importorskip("marionette_driver.marionette").Marionette  # it may lag behind Python
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    offline = {"network.dns.disabled": True}
    driver = Marionette(bin=FIREFOX, port=port, headless=True, prefs=offline, gecko_log=str(tmp_path / "firefox.log"))
    driver.start_session({"timeouts": {"implicit": 60_000}})
    yield driver
    driver.cleanup()


def test_labelling_naming_a_group_undoing_and_explaining(review, firefox, run, pool):
    from marionette_driver.keys import Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    def type_keys(text):
        firefox.actions.sequence("key", "keyboard").send_keys(text).perform()

    def has(labels):
        wait_for(lambda: {key: row["label"] for key, row in LabelFile(run).read().rows.items()} == labels)

    desk, port = review(pool)
    (first, *_), (group, *_) = (ranking := desk.current.queues.ranking).suggestions, ranking.groups
    firefox.navigate(f"http://127.0.0.1:{port}/")
    find("#grid figcaption p")
    type_keys("2")
    has({first: "across"})
    type_keys("z")
    has({})

    find("[data-tab=groups]").click()
    find(f"#{group[1]} img").click()
    find(f"#{group[2]} button").click()
    assert "It is nearest to" in find("#explanation > div").text
    type_keys(f"sauce{Keys.ENTER}")
    has(dict.fromkeys([group[0], *group[2:]], "sauce"))
    firefox.refresh()
    find("#classes small")
    find("[data-tab=labelled]").click()
    assert find("#groups button:nth-child(2) b").text == "sauce"
