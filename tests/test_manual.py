"""The manual's examples, on tiny stand-ins for its data, and its links."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from contextlib import ExitStack, chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pyroset
from pyroset.cli import main
from pyroset.data.tables import read_table, write_table
from pyroset.deploy.server.app import make_app
from pyroset.deploy.server.limits import Limits
from pyroset.deploy.server.service import Service
from pyroset.model.scores.base import KINDS
from pyroset.training.settings import Settings
from tests.data import scenes
from tests.data.folders import save_images
from tests.deploy.serving import in_thread
from tests.encoders.tiny import save_dinov2
from tests.synthetic import cloths
from tests.training.test_words import siglip  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    {x.stem for x in (ROOT / "docs").glob("*.md")} - {"your-images", "research"}
)  # the last has its own test
CLASSES = ["Apple", "Banana", "Juice", "Lemon", "Milk", "Tomato"]
QUICK = ("guide.min_steps=20", "guide.epochs=1", "recipe.near_copies=false")
ONLY_PARSED = re.compile(r"pyroset review|--workers|--encoder timm:")  # they wait, or download
pytestmark = pytest.mark.usefixtures("quiet")


def groceries(kind, count, seed=0):
    """Each kind has its colour."""
    random = np.random.default_rng([kind, seed])
    colour = 40 + 170 * np.array(np.unravel_index(kind, (2, 2, 2))) + random.normal(0, 10, (count, 1, 1, 3))
    return (colour + random.normal(0, 25, (count, 64, 64, 3))).clip(0, 255).astype(np.uint8)


def make_data(folder):
    for kind, name in enumerate(CLASSES):
        save_images(folder / "photos" / name, groceries(kind, 30))
        save_images(folder / "field" / name, groceries(kind, 5, 1))
    for name, other in pairwise(CLASSES):  # for the audit
        (folder / "photos" / name / "0.png").rename(folder / "photos" / other / "wrong.png")
    save_images(folder / "strangers", groceries(6, 20))
    save_images(folder / "incoming", np.concatenate([groceries(kind, 20 if kind == 6 else 4, 2) for kind in range(7)]))
    (folder / "new").mkdir()
    for name, kind in (("Banana_001", 1), ("Lime_027", 6)):
        Image.fromarray(groceries(kind, 1, 3)[0]).save(folder / f"new/{name}.jpg", quality=100)
    for name, drawn in (("cells", scenes.scenes(25)), ("smears", scenes.scenes(20, 1))):
        scenes.save(folder / name / "JPEGImages", drawn)
        scenes.voc(folder / name / "Annotations", drawn)
    flawed, masks = cloths(5, 1, flawed=True)
    parts = {"train/good": cloths(30)[0], "test/good": cloths(5, 1)[0], "test/flawed": flawed}
    for part, images in (parts | {"ground_truth/flawed": masks}).items():
        save_images(folder / "boards" / part, images)
    Image.fromarray(groceries(6, 1)[0]).save(folder / "board.jpg")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cli, siglip):  # noqa: F811
    """With what the first page makes. Every fit is short, on a tiny network."""
    folder, of = tmp_path_factory.mktemp("manual"), Settings.of

    def quick(*guide, **given):
        is_auto = given.get("encoder", "auto") == "auto" and not getattr(given.get("words"), "descriptions", None)
        encoder = {"encoder": f"hf:{folder}/network"} if is_auto else {}
        return of(*guide, **given | encoder | {"options": (*QUICK, *given.get("options", ())), "draws": 10})

    save_dinov2(folder / "network")
    make_data(folder)
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setattr(Settings, "of", staticmethod(quick))
        patch.setattr("pyroset.report.page._save", lambda *_: "")
        patch.setattr("pyroset.model.detecting._find_with_network", lambda *_: scenes.scenes(1, 1)[0].boxes)
        follow("your-images", cli)
        yield folder


def blocks(page):
    return re.findall(r"^ *```(\w+)\n(.*?)^ *```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.S | re.M)


def outline(line):
    return re.sub(r"[\d.]+(e-\d+)?", "0", "".join(line.split()))


def follow(page, cli):
    drawn = dict(zip(("scenes", "kinds", "boxes"), scenes.listed(scenes.scenes(8)), strict=True))
    names = {"pyroset": pyroset, "images": groceries(0, 20), "labels": ["good"] * 20} | drawn
    with ExitStack() as server:
        for kind, text in blocks(page):
            if kind == "python":
                exec(textwrap.dedent(text), names)
            elif kind == "csv" and text.startswith("class,"):
                Path("words.csv").write_text(text)
            elif kind in ("sh", "console"):
                steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.M) or [(x, "") for x in text.splitlines()]
                for command, shown in steps:
                    printed = carry_out(command, cli, server, names)
                    assert outline(shown.partition("\n")[0].partition("...")[0]) in outline(printed), printed


def carry_out(command, cli, server, names):
    program, *arguments = shlex.split(command, comments=True)
    if program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
        assert set(re.findall(r"\[(\w+)\]", command)) <= set(extras)
    elif program == "python":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", arguments)
            runpy.run_path(ROOT / "docs" / arguments[0])
    elif program == "curl" and shutil.which("curl"):
        arguments = [x.replace(":8000", f":{names['port']}") for x in arguments]
        assert b'"label": "unknown"' in subprocess.check_output([program, "-sf", "--noproxy", "*", *arguments])
    elif ONLY_PARSED.search(command) or arguments[0] == "serve":
        context = main.make_context("pyroset", list(arguments))
        main.get_command(context, arguments[0]).make_context(arguments[0], arguments[1:], context)
        if arguments[0] == "serve":
            names["port"] = server.enter_context(
                in_thread(make_app(Service(pyroset.load(arguments[1]), None, Limits()), None))
            )
    elif program == "pyroset":
        printed = cli(*arguments).stdout
        if arguments[0] == "suggest":  # as a person would
            table = read_table(Path("suggestions.csv"), ["source"], ["label"])
            write_table(table.path, {"source": table.cells("source")[:1], "label": ["Apple"]})
        return printed
    return ""


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x)])
def test_the_examples_run_and_print_what_is_shown(page, folder, cli):
    """Of what is shown, the first line is checked, numbers aside."""
    follow(page, cli)
    KINDS.pop("Farthest", None)


@pytest.mark.parametrize(
    "page",
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reports/*.md")],
    ids=lambda x: x.relative_to(ROOT).as_posix(),
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
