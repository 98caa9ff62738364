"""The review page saves only the labels that were meant."""

import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pyroset.labelling.pool import ScoredPool
from pyroset.labelling.review.label_file import LabelFile
from tests.labelling.browsing import cards, keep_screenshot, name_class, press, saved

pytestmark = pytest.mark.browser


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def selected(page):
    return page.locator("#grid [aria-selected=true]").evaluate_all("x => x.map(y => y.id)")


def test_a_double_click_labels_only_the_selection(review, visit, run, pool):
    desk, port = review(pool)
    page, ranking = visit(port), desk.current.queues.ranking
    click(page, "Groups of unknowns")
    cards(page).nth(1).click()
    page.locator("#classes button").nth(1).dblclick()
    press(page, "Enter", "3", "u")  # nothing is selected any more
    expected = dict.fromkeys([ranking.groups[0][0], *ranking.groups[0][2:]], "across")
    assert saved(page, run) == expected
    expect(page.locator("#last-step")).to_have_text(f"Saved for {len(expected)} images: across")

    click(page, "Suggestions")
    page.locator("#classes button").nth(2).dblclick()
    page.get_by_role("button", name="Skip").dblclick()
    assert list(saved(page, run).values())[len(expected) :] == ["down", ""]


def test_a_stray_stays_unselected_in_another_group_and_after_a_restart(review, visit, pool):
    desk, port = review(pool)
    page, (group, *_) = visit(port), desk.current.queues.ranking.groups
    click(page, "Groups of unknowns")
    with page.expect_response("**/selection"):
        cards(page).nth(1).click()
    click(page, "Suggestions")
    for tab in (page, visit(review(pool)[1])):
        click(tab, "Groups of unknowns")
        assert selected(tab) == [group[0], *group[2:]]


@pytest.mark.parametrize(("name", "delay"), [("sauce", 0), ("quince", 0), ("Egg", 0), ("7% milk", 0), ("qus", 700)])
def test_a_name_typed_in_a_group_is_taken_whatever_its_letters(review, visit, run, pool, name, delay):
    desk, port = review(pool)
    page, (group, *_) = visit(port), desk.current.queues.ranking.groups
    click(page, "Groups of unknowns")
    cards(page).nth(0).click()
    press(page, "Enter")
    page.keyboard.type(name, delay=delay)
    press(page, "Enter")
    assert saved(page, run) == dict.fromkeys(group[1:], name)


def test_a_name_typed_among_the_suggestions_goes_to_one_image(review, visit, run, pool):
    desk, port = review(pool)
    page, names = visit(port), ["juice", "sauce", "cucumber", "Kiwi", "duck"]
    page.keyboard.type("\n".join(names) + "\n\n")  # the last could be shortcuts, so it is shown before it is taken
    assert saved(page, run) == dict(zip(desk.current.queues.ranking.suggestions, names, strict=False))


def test_a_name_that_starts_another_waits_for_a_choice(review, visit, run, pool):
    page = visit(review(pool)[1])
    page.keyboard.type("Limes\n")
    expect(page.locator("#classes")).to_contain_text("Limes")
    page.keyboard.type("Lime\n")
    expect(page.locator("#doubt")).to_be_visible()
    press(page, "Shift+Enter")
    assert list(saved(page, run).values()) == ["Limes", "Lime"]


def test_what_another_tab_labels_or_unselects_leaves_the_selection(review, visit, pool):
    port = review(pool)[1]
    first, second = visit(port), visit(port)
    for page in (first, second):
        click(page, "Groups of unknowns")
    with second.expect_response("**/selection"):
        cards(second).nth(1).click()
    name_class(second, "dots")
    expect(first.locator("#target")).to_have_text("Select images to label")


def test_shift_redoes(review, visit, run, pool):
    page = visit(review(pool)[1])
    press(page, "2", "3", "Control+z")
    expect(page.locator("#saved")).to_have_text("1 label saved")
    press(page, "Control+Shift+Z")
    expect(page.locator("#saved")).to_have_text("2 labels saved")
    assert list(saved(page, run).values()) == ["across", "down"]


def test_labelled_images_show_while_the_pool_is_scored(review, visit, pool, monkeypatch):
    desk, _ = review(pool)
    desk.label({(key := desk.current.queues.ranking.suggestions[0]): "down"})
    may_score, add = threading.Event(), ScoredPool.add
    monkeypatch.setattr(ScoredPool, "add", lambda *given: may_score.wait(60) and add(*given))
    page = visit(review(pool, wait=False)[1])
    click(page, "Labelled")
    expect(cards(page).locator("figcaption")).to_have_text(Path(desk.card(key).source).name)
    page.wait_for_function("() => document.querySelector('#grid img').naturalWidth")
    may_score.set()
    expect(cards(page).locator("figcaption")).to_contain_text("likely that the guess is right")


@pytest.mark.parametrize("width", [1280, 760, 360])
def test_explaining_keeps_the_selection_and_opens_on_screen(review, visit, pool, width):
    desk, port = review(pool)
    page = visit(port)
    page.set_viewport_size({"width": width, "height": 720})
    click(page, "Groups of unknowns")
    cards(page).nth(2).get_by_role("button").click()
    expect(page.locator("#explanation")).to_contain_text("It is nearest to")
    expect(page.locator("#explanation")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#explanation .heat-key")).to_be_visible()
    keep_screenshot(page, f"explanation at {width}")
    assert selected(page) == desk.current.queues.ranking.groups[0]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    click(page, "Close")
    expect(page.locator("#classes button").first).to_be_in_viewport()
    expect(page.locator("#explanation")).to_be_hidden()


def test_suspects_say_what_their_number_is_and_labelled_can_keep_and_drop(review, visit, run):
    desk, port = review()
    page, (first, second, *_) = visit(port), desk.current.queues.suspects
    expect(cards(page).first).to_contain_text("likely that its label is wrong")
    for _ in range(2):
        press(page, "u")
        saved(page, run)
    click(page, "Labelled")
    click(page, "Drop")
    click(page, "Keep label")
    assert saved(page, run) == {second: "(drop)", first: desk.card(first).given}


def test_keys_and_labels_outlive_refits_and_a_branch_is_asked_about(review, visit, cli, run, pool, monkeypatch):
    def refit(earlier, name):
        cli("fit", "--from", earlier, "--labels", earlier / "labels.csv", "--out", out := run.with_name(name))
        return out

    monkeypatch.setattr("pyroset.report.write_report", str)
    desk, port = review(pool)
    page, keys = visit(port), desk.current.queues.ranking.suggestions
    for name in ("dots", "boxes", "boxes"):
        name_class(page, name, "Shift+Enter")
    expect(page.locator("#classes kbd")).to_have_count(5)
    before = page.locator("#classes bdi").all_inner_texts()

    page = visit(review(pool, run=(second := refit(run, "zebra")))[1])
    expect(page.locator("#classes bdi")).to_have_text(before)
    expect(page.locator("#saved")).to_have_text("3 labels saved and learnt")
    click(page, "Labelled")
    page.locator("#groups button", has_text="boxes").click()
    expect(cards(page).first).to_contain_text("learnt as boxes")
    keep_screenshot(page, "learnt")
    click(page, "Select all")
    page.keyboard.type("cases\n")
    assert saved(page, second) == dict.fromkeys(keys[1:3], "cases")
    refit(second, "moved").rename(third := run.with_name("aardvark"))
    shutil.copytree(run, run.with_name("first-refit"))  # no descendant, whatever its name

    page = visit(review(pool)[1])
    expect(page.locator("#later")).to_contain_text("aardvark was made from this run")
    press(page, "2")
    cards(page).first.click()
    page.get_by_role("button", name="Unknown", exact=True).click()  # a correction of what the later run has learnt
    click(page, "Refit")
    expect(page.locator("#branching")).to_contain_text("would lack the labels")
    keep_screenshot(page, "branching")
    click(page, "Go on with the later run")
    expect(page.locator("#run")).to_have_text("aardvark")
    assert {key: row["label"] for key, row in LabelFile(third).read().rows.items()} == {
        keys[3]: "across",
        keys[0]: "unknown",
    }
    expect(page.locator("#later")).to_be_hidden()

    desk.start_refit(may_branch=True)
    assert desk.status()["refit"]["state"] == "running"
