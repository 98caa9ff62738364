"""The review page in Chromium."""

import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

import pyroset
from pyroset.labelling.pool import ScoredPool
from pyroset.labelling.review import queues
from pyroset.labelling.review.label_file import LabelFile
from pyroset.runs.run import Run
from tests.labelling.browsing import cards, keep_screenshot, name_class, press, saved
from tests.synthetic import MARKUP, bars

pytestmark = pytest.mark.browser


def test_keys_label_skip_and_undo(review, visit, run, pool):
    desk, port = review(pool)
    page, keys = visit(port), desk.current.queues.ranking.suggestions
    press(page, "Enter", "2", "u", "s")
    press(page, "/", "Enter")  # names nothing
    name_class(page, "ACR")  # which could be a new class
    press(page, "ArrowDown", "Enter")
    name_class(page, "dow", "Shift+Enter")
    labels = [desk.card(keys[0]).guess, "across", "unknown", "", "across", "dow"]
    assert saved(page, run) == dict(zip(keys, labels, strict=False))
    expect(cards(page).nth(3)).to_contain_text("skipped")
    expect(page.locator("#classes button")).to_have_text(["1" + MARKUP, "2across", "3down", "4downew"])
    keep_screenshot(page, "suggestions")

    press(page, "ArrowLeft", "3", "z", "z")
    expect(cards(page).nth(5).locator(".label")).to_be_hidden()
    expect(cards(page).nth(5)).to_contain_class("cursor")
    press(page, "Shift+ArrowRight", "Shift+ArrowRight", "3")
    assert saved(page, run) == dict(zip(keys, [*labels[:5], *["down"] * 3], strict=False))

    for _ in range(5):
        page.keyboard.down("u")
    assert list(saved(page, run).values())[7:] == ["down", "unknown"]
    desk.label({keys[8]: "across"})
    press(page, "z")
    expect(page.locator("#error")).to_contain_text("another tab has changed that label")
    assert saved(page, run)[keys[8]] == "across"


def test_one_name_labels_a_group_but_for_what_the_mouse_unselects(review, visit, run, pool):
    desk, port = review(pool)
    page, (group, *_) = visit(port), desk.current.queues.ranking.groups
    page.get_by_role("button", name="Groups of unknowns").click()
    cards(page).nth(1).click()
    expect(page.locator("#target")).to_have_text(f"Label {len(group) - 1} selected images")
    page.locator("#search").fill("dots")
    keep_screenshot(page, "group")
    page.get_by_role("button", name="New class: dots").click()
    assert saved(page, run) == dict.fromkeys([group[0], *group[2:]], "dots")
    expect(page.locator("#groups button").first).to_contain_text(f"1 of {len(group)} left")

    page.get_by_role("button", name="Labelled").click()
    cards(page).nth(0).click()
    cards(page).nth(2).click(modifiers=["Shift"])
    page.get_by_role("button", name="Clear").click()
    assert len(saved(page, run)) == len(group) - 4
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#saved")).to_have_text(f"{len(group) - 1} labels saved")


def test_names_stay_text_and_a_key_explains(review, visit, run, pool):
    shutil.rmtree(pool)
    pool.mkdir()
    np.save(pool / f"{MARKUP}.npy", bars(3, seed=9)[0][2:])
    page = visit(review(pool)[1])
    expect(cards(page).locator("figcaption")).to_contain_text(f"{MARKUP}.npy[0]")
    press(page, "e")
    expect(page.locator("#explanation")).to_contain_text(f"if it is known: {MARKUP}")
    expect(page.locator("#explanation .nearest figcaption")).to_contain_text([MARKUP] * 4)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    expect(page.locator("#explanation > figure")).to_have_text(re.compile("No place in it is odd enough"))
    name_class(page, f"={MARKUP}")
    expect(cards(page).locator(".label")).to_have_text(f"={MARKUP}")
    assert list(saved(page, run).values()) == [f"'={MARKUP}"]
    assert page.locator("img[onerror]").count() == 0
    keep_screenshot(page, "explanation")
    name_class(page, "#N/A")
    expect(page.locator("#error")).to_contain_text("Not saved: a table reads '#N/A' as no label")


def test_empty_and_failed_queues_say_why(review, visit, run, pool):
    page = visit(review()[1])
    expect(page.locator("#tabs [aria-current=true]")).to_contain_text("Suspect labels")
    for message in ("Nothing is labelled yet", "needs a pool", "needs a pool"):
        press(page, "q", "u", "ArrowUp", "Enter", "e", "ArrowDown")
        expect(page.locator("#empty")).to_contain_text(message)
    expect(page.locator("#refit")).to_be_disabled()
    keep_screenshot(page, "no pool")

    (run / "run.json").write_text((run / "run.json").read_text(encoding="utf-8").replace(".npz", ".gone"), "utf-8")
    np.save(pool / "bad.npy", np.full((1, 12, 12), np.nan))
    page = visit(review(pool)[1])
    expect(page.locator("#scoring")).to_contain_text("Scoring stopped after 0 of 71 images")
    press(page, "q", "q")
    expect(page.locator("#empty")).to_contain_text("the run's data is no longer at")
    keep_screenshot(page, "failed queues")


def test_a_pool_shows_its_progress_and_never_reorders_itself(review, visit, pool, monkeypatch):
    batches, add = threading.Semaphore(0), ScoredPool.add
    monkeypatch.setattr(ScoredPool, "add", lambda *given: batches.acquire(timeout=60) and add(*given))
    monkeypatch.setattr(queues, "BATCH_SIZE", 40)
    page = visit(review(pool, wait=False)[1])
    expect(page.locator("#scoring")).to_contain_text("0 of 70 images")
    keep_screenshot(page, "scoring")
    batches.release()
    expect(page.locator("#scoring")).to_contain_text("40 of 70 images. You can label meanwhile")
    expect(cards(page)).to_have_count(40)
    batches.release()
    expect(page.locator("#scoring")).to_be_hidden()
    expect(cards(page)).to_have_count(40)
    page.get_by_role("button", name="Show the new ranking").click()
    expect(page.locator("#pager")).to_contain_text("1–60 of 70")
    press(page, "PageDown")
    expect(cards(page)).to_have_count(10)


def test_a_huge_group_and_many_classes_put_one_page_in_the_browser(review, visit, run, pool):
    desk, port = review(pool)
    found, keys = desk.current.queues, [f"x{n:016x}" for n in range(50_000)]
    found.cards |= dict.fromkeys(keys, desk.card(found.ranking.suggestions[0]))
    found.ranking = found.ranking._replace(groups=[keys[200:]])
    desk.label({key: f"class {number}" for number, key in enumerate(keys[:200])})
    page = visit(port)
    press(page, "q")
    expect(cards(page)).to_have_count(60)
    expect(page.locator("#classes button")).to_have_count(203)
    keep_screenshot(page, "large")
    name_class(page, "class 17")
    assert list(saved(page, run).values())[200:] == ["class 17"] * 49_800


@contextmanager
def command(run, pool, port=0):
    """The port. It is killed afterwards."""
    arguments = [sys.executable, "-m", "pyroset", "review", run, pool, "--port", str(port)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(next(filter(None, (re.search(r"127\.0\.0\.1:(\d+)", line) for line in server.stderr)))[1])
        finally:
            server.kill()


def test_a_reload_a_second_tab_and_a_kill_lose_no_label(visit, run, pool):
    with command(run, pool) as port:
        first, second = visit(port), visit(port)
        for page in (first, second):
            expect(cards(page)).to_have_count(60)
        press(first, "2", "2")
        first.reload()
        press(second, "ArrowRight", "ArrowRight", "3")
        for page in (first, second):
            expect(page.locator("#grid .label:visible")).to_have_text(["across", "across", "down"])
    press(second, "u")
    expect(second.locator("#error")).to_contain_text("Not saved")
    expect(second.locator("#offline")).to_be_visible()
    keep_screenshot(second, "offline")
    assert sorted(saved(second, run).values()) == ["across", "across", "down"]
    with command(run, pool, port):
        expect(second.locator("#offline")).to_be_hidden()
        expect(second.locator("#grid .label:visible")).to_have_count(3)
        press(second, "u")
        assert len(saved(second, run)) == 4


def test_a_refit_fails_and_then_succeeds_and_the_page_goes_on(review, visit, run, pool):
    desk, port = review(pool)
    page, other_tab, (corrected, dropped, kept, *_) = visit(port), visit(port), desk.current.queues.suspects
    guess = desk.card(corrected).guess
    press(page, "q", "ArrowLeft")
    name_class(page, "unknown")
    press(page, "q", "Enter", "d", "k", "q", "q", "s")
    labels = saved(page, run)

    pool.rename(moved := pool.with_name("moved"))
    page.locator("#refit").click()
    expect(page.locator("#refitting")).to_contain_text("Refitting")
    keep_screenshot(page, "refitting")
    expect(page.locator("#refitting")).to_contain_text(re.compile("failed, and your labels are kept.*there is no file"))
    keep_screenshot(page, "failed refit")

    moved.rename(pool)
    page.locator("#refit").click()
    expect(page.locator("#comparison")).to_contain_text("new unknowns, AUROC", timeout=300_000)
    keep_screenshot(page, "before and after")
    page.get_by_role("button", name="Go on with the new run").click()
    new = Run.open(run.with_name("first-refit"))
    expect(other_tab.locator("#run")).to_have_text("first-refit")
    assert sorted(new.samples[new.samples.is_picked].labels) == sorted(
        x for key, x in labels.items() if x and key != kept
    )
    assert (labels[corrected], labels[dropped], saved(page, run)) == (guess, "(drop)", labels)
    assert set(LabelFile(new.folder).read().rows) == {kept, *(key for key, x in labels.items() if not x)}
    assert desk.caption(dropped)["given"]  # for a tab that is still on the earlier run
    assert pyroset.load(new.folder).classes == pyroset.load(run).classes

    expect(page.locator("#saved")).to_have_text(f"{len(labels) - 2} labels learnt, 1 more saved")
    expect(page.locator("#pager")).to_contain_text(f"of {70 - list(labels.values()).count('unknown')}")
    press(page, "2")
    assert list(saved(page, new.folder).values())[-1] == "across"
