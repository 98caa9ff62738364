"""The pages in a browser: on a phone, and printed."""

import numpy as np
import pytest

from pyroset.report import write_report
from tests.report.saved import save_comparison, save_run
from tests.report.test_comparison import CAUGHT
from tests.synthetic import bars, speckles

pytestmark = pytest.mark.browser
PHONE, A4 = 360, 718  # the last is between margins of a centimetre
PAST_THE_EDGE = "[...document.querySelectorAll('main *')].filter(x => x.getBoundingClientRect().right > innerWidth + 1)"


@pytest.fixture(params=["run", "comparison", "explanation"])
def page(request, browser, robust_run, model, tmp_path, undrawn):
    if request.param == "explanation":
        path = model.explain(np.r_[speckles(3), bars(3, seed=9)[0]]).report(tmp_path)
    else:
        guides = dict.fromkeys(["meanfield", "sgld", "swag", "ensemble"], CAUGHT["map"])
        if request.param == "run":
            save_run(
                tmp_path, robust_run, ["cat", "dog", "long" * 20], dict.fromkeys(["photos", "letters", "noise"], 0)
            )
        else:
            save_comparison(tmp_path, CAUGHT | guides)
        path = write_report(tmp_path)
    page = browser.new_page()
    page.goto(path.as_uri())
    yield page
    page.close()


def test_on_a_phone_only_tables_scroll_and_their_names_stay(page):
    page.set_viewport_size({"width": PHONE, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    page.evaluate("document.querySelectorAll('.scroll').forEach(x => x.scrollLeft = 1000)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    lefts = page.locator("tr > th:first-child:not([colspan])").evaluate_all(
        "x => x.map(y => y.getBoundingClientRect().x)"
    )
    assert min(lefts) >= 0


def test_on_paper_nothing_is_cut_off_folded_or_blank(page):
    page.set_viewport_size({"width": A4, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(f"{PAST_THE_EDGE}.map(x => x.outerHTML.slice(0, 80))") == []
    folded = page.locator("details > :not(summary)").evaluate_all("x => x.map(y => y.checkVisibility())")
    assert set(folded) == {True}
    styles = "x => x.map(y => [getComputedStyle(y).printColorAdjust, getComputedStyle(y).breakInside])"
    assert {tuple(x) for x in page.locator(".pyroset-card, main figure").evaluate_all(styles)} == {("exact", "avoid")}
