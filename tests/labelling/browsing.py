"""Working the review page. With PYROSET_SCREENSHOTS set to a folder, each state is also saved there."""

import csv
import os
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def keep_screenshot(page, name):
    if folder := os.environ.get("PYROSET_SCREENSHOTS"):
        page.wait_for_timeout(500)
        page.screenshot(path=Path(folder, f"{name}.png"))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def name_class(page, text, key="Enter"):
    press(page, "/")
    page.keyboard.insert_text(text)
    press(page, key)


def cards(page):
    return page.locator("#grid figure")


def saved(page, run):
    """The labels on disk, by fingerprint, once the page has had its answers."""
    expect(page.locator("#saved")).to_contain_text("saved")
    with open(run / "labels.csv", newline="", encoding="utf-8-sig") as file:
        return {row["fingerprint"]: row["label"] for row in csv.DictReader(file)}
