"""Patch scores, heat maps, masks and `explain`, on cloth with flaws."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.analysis.explanation import sentence
from pyroset.data.masks import masks_in, read_mask
from pyroset.model.neck import PATCH_SCORE
from pyroset.predictive.metrics import auroc
from pyroset.report import heat
from tests.report.pages import report
from tests.synthetic import QUICK_OPTIONS, bars, blobs, cloths, speckles

pytestmark = pytest.mark.usefixtures("quiet")
QUICK = {"draws": 20, "options": {"guide.min_steps": 60}, "reject_rate": 0.1}
GOOD, (FLAWED, MASKS) = cloths(300, seed=9)[0], cloths(40, seed=9, flawed=True)
RELEASED = Path(__file__).parents[1] / "released/format-1/runs"


def save_all(folder, images, suffix=""):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:03}{suffix}.png")


def network():
    torch.manual_seed(0)
    edges = nn.Conv2d(1, 16, 3, bias=False)
    edges.weight.data -= edges.weight.data.mean((2, 3), keepdim=True)
    return nn.Sequential(edges, nn.ReLU(), nn.AvgPool2d(4, ceil_mode=True))


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """In MVTec's layout, whose file names repeat in every folder."""
    folder = tmp_path_factory.mktemp("data") / "cloth"
    save_all(folder / "train/good", cloths(100)[0])
    save_all(folder / "test/good", GOOD[:30])
    for name, part in (("hole", slice(20)), ("knot", slice(20, 40))):
        save_all(folder / "test" / name, FLAWED[part])
        save_all(folder / "ground_truth" / name, MASKS[part], "_mask")
    return folder


@pytest.fixture(scope="module")
def run(cli, product, tmp_path_factory):
    cli(
        "fit",
        product,
        "--out",
        folder := tmp_path_factory.mktemp("runs") / "cloth",
        "--reject-rate",
        0.1,
        *QUICK_OPTIONS,
    )
    return folder


@pytest.fixture(scope="module")
def inspector(run):
    return pyroset.load(run)


def image_auroc(model):
    return auroc(model.predict(GOOD).unknown_score, model.predict(FLAWED).unknown_score)


def test_patch_scores_find_flaws_and_the_rate_holds():
    models = [pyroset.fit(cloths(100, x)[0], ["good"] * 100, encoder=network(), seed=x, **QUICK) for x in range(4)]
    options = QUICK["options"] | {"recipe.patch_scores": False}
    without = pyroset.fit(cloths(100)[0], ["good"] * 100, encoder=network(), **QUICK | {"options": options})
    assert image_auroc(models[0]) >= max(0.99, image_auroc(without))
    assert PATCH_SCORE not in without.explain(FLAWED).scores
    assert 0.03 < np.mean([x.predict(GOOD).class_index < 0 for x in models]) < 0.14


def test_heat_marks_the_flaw_and_few_good_images_are_outlined(inspector):
    good, flawed = inspector.explain(GOOD), inspector.explain(FLAWED)
    assert flawed.heat_maps.shape == (40, 6, 8)
    assert (good.heat_maps.max((1, 2)) > 1).mean() < 0.15
    assert (flawed.heat_maps.max((1, 2)) > 1).mean() > 0.9
    hottest = flawed.heat_maps.reshape(40, -1).argmax(1)
    assert MASKS.reshape(40, 6, 4, 8, 4).any((2, 4)).reshape(40, -1)[np.arange(40), hottest].mean() > 0.9
    np.testing.assert_allclose(inspector.explain(FLAWED[3:4]).heat_maps[0], flawed.heat_maps[3], atol=1e-3)


def test_an_explanation_is_of_the_decision_that_predict_makes(inspector):
    images = np.r_[FLAWED[:5], GOOD[:5]]
    found, prediction = inspector.explain(images), inspector.predict(images)
    np.testing.assert_allclose(found.prediction.unknown_score, prediction.unknown_score, atol=1e-4)
    assert [x.startswith("Rejected") for x in found.sentences] == list(prediction.class_index < 0)
    np.testing.assert_allclose(found.scores.sum(axis=1), 1, atol=1e-5)
    assert found.scores[:5].mean().idxmax() == PATCH_SCORE
    assert found.score_spreads[PATCH_SCORE].min() > 0
    assert "The outlined place at the " in found.sentences[0]


def test_an_accepted_image_that_is_probably_unknown_is_called_so(inspector):
    explained = inspector.explain(GOOD[inspector.predict(GOOD[:20]).unknown_score.argmin()][None])._explained
    for p_unknown, start in ((0.83, "Probably unknown (83%), but accepted as “good”"), (0.4, "Accepted as “good”")):
        prediction = replace(explained.prediction, probs=np.array([[1 - p_unknown, p_unknown]]))
        assert sentence(replace(explained, prediction=prediction), 0).startswith(start)


@pytest.mark.parametrize(("p_value", "start"), [(0.12, "Only just accepted as"), (0.21, "Accepted as")])
def test_an_image_that_only_just_passed_is_called_so(inspector, p_value, start):
    explained = inspector.explain(GOOD[inspector.predict(GOOD[:20]).unknown_score.argmin()][None])._explained
    prediction = replace(explained.prediction, p_value=np.array([p_value]))
    assert sentence(replace(explained, prediction=prediction), 0).startswith(start)


def test_heat_shows_on_any_colour_and_a_map_with_none_is_left_out(inspector):
    for colour in ((255, 230, 0), (255, 0, 70), (0, 0, 0), (255, 255, 255)):
        drawn = heat.overlay(np.full((8, 64, 3), colour, np.uint8), np.array([[0, 0, 0.9, 0.9]]), heat.SCALED)
        assert np.ptp(drawn[0, 0]) == 0 < 60 < np.ptp(drawn[0, -1])
    calm = GOOD[inspector.explain(GOOD[:20]).heat_maps.max((1, 2)).argmin()]
    pages = [inspector.explain(x[None])._repr_html_() for x in (calm, FLAWED[0])]
    assert [("Its heat map" in x, "No place in it is odd enough" in x) for x in pages] == [(False, True), (True, False)]


def test_only_the_run_gives_training_images(model, robust_run, tmp_path):
    images, labels = bars(12, seed=3)
    nearest = model.explain(images).nearest
    assert list(nearest["label"]) == list(labels.repeat(4))
    alone = pyroset.load(robust_run / "model.safetensors").explain(images)
    assert alone.nearest.empty
    assert alone._repr_html_().count('alt="The image"') == 12
    assert alone.heat_maps.mean() < 0.5 < model.explain(speckles(12)).heat_maps.mean()


def test_a_run_that_was_replaced_since_loading_gives_no_training_images(run, robust_run, tmp_path):
    loaded = pyroset.load(shutil.copytree(run, tmp_path / "run"))
    shutil.copytree(robust_run, tmp_path / "run", dirs_exist_ok=True)
    assert loaded.explain(GOOD[:2]).nearest.empty


def test_calibrating_renews_the_outlines_level(inspector):
    field = cloths(60, seed=5, flawed=True)[0]
    assert (inspector.calibrate(field).explain(FLAWED).heat_maps.max((1, 2)) > 1).mean() < 0.25


def test_patch_scores_serve_several_classes_tuning_images_and_every_other_method(tmp_path):
    images, labels = bars(90)
    settings = QUICK | {"options": QUICK["options"] | {"recipe.patch_scores": True}}
    model = pyroset.fit(images, labels, unknown=speckles(20), encoder=network(), validation=bars(420, 1), **settings)
    model.save(tmp_path / "model")
    loaded, pool = pyroset.load(tmp_path / "model", encoder=network()), np.r_[bars(20, 2)[0], speckles(10, 2)]
    np.testing.assert_array_equal(loaded.explain(pool).heat_maps, model.explain(pool).heat_maps)
    assert (loaded.predict(pool).class_index[20:] < 0).all()
    assert len(loaded.suggest(pool, count=3)) == 3
    assert len(loaded.predict([])) == 0
    assert loaded.to_arviz(images, labels, head="set").posterior
    assert pyroset.diagnose(loaded, *bars(30, 3))["findings"]
    compared = pyroset.compare(*bars(240), guides=["map"], seeds=1, encoder=network(), **settings)
    assert compared.table["auroc"]["map"] > 0.9


def test_a_network_with_no_map_and_the_papers_recipe_have_heat_maps_and_features_have_none(paper_run):
    flat = pyroset.fit(cloths(40)[0], ["good"] * 40, encoder=nn.Sequential(network(), nn.Flatten()), **QUICK)
    assert image_auroc(flat) > 0.9
    paper = pyroset.load(paper_run).explain(speckles(3))
    assert (paper.heat_maps.shape, paper.scores.shape) == ((3, 3, 3), (3, 0))
    features = pyroset.fit(*blobs(60), encoder="none", **QUICK).explain(blobs(2)[0] + 50)
    assert features.heat_maps is None
    assert "<img" not in features._repr_html_()
    with pytest.raises(PyrosetError, match="patch_scores needs images"):
        pyroset.fit(*blobs(60), encoder="none", options={"recipe.patch_scores": True})


@pytest.mark.parametrize(("name", "has_maps"), [("one-class", True), ("paper", True), ("supervised", False)])
def test_format_1_explains_what_it_can(name, has_maps, tmp_path):
    found = pyroset.load(RELEASED / name).explain(speckles(2))
    assert (found.heat_maps is not None) == has_maps
    assert ("no heat maps" in found.report(tmp_path).read_text(encoding="utf-8")) != has_maps
    assert not found.score_spreads.to_numpy().any()


def test_the_command_writes_a_page_and_maps_and_replaces_nothing_unasked(cli, run, inspector, tmp_path):
    save_all(new := tmp_path / "new", [FLAWED[0], GOOD[0]])
    (new / "001.png").rename(new / "<b>é&.png")
    (new / "001.png").write_bytes(b"no")
    out = tmp_path / "why"
    assert "1 of 3 images could not be read" in cli("explain", run, new, "--out", out).stderr
    page = (out / "explanation.html").read_text(encoding="utf-8")
    assert (page.count("A training image"), page.count("<img") - page.count('src="data:'), "<b>é" in page) == (
        8,
        0,
        False,
    )
    rows = list(csv.DictReader((out / "explanation.csv").open(encoding="utf-8-sig")))
    assert list(rows[0]) == ["source", "label", "sentence", "map", "error"]
    assert [(x["source"], bool(x["label"]), bool(x["error"])) for x in rows] == [
        (".../000.png", True, False),
        (".../001.png", False, True),
        (".../<b>é&.png", True, False),
    ]
    assert rows[0]["label"] == "unknown"
    assert "It could not be read: not an image" in page
    assert Image.open(out / rows[2]["map"]).size == (320, 240)
    maps = np.load(out / "heat_maps.npy")
    assert np.isnan(maps[1]).all()
    np.testing.assert_allclose(maps[::2], inspector.explain(np.stack([FLAWED[0], GOOD[0]])).heat_maps, atol=1e-3)
    with pytest.raises(PyrosetError, match=r"001\.png: not an image"):
        inspector.explain([new / "000.png", new / "001.png"])
    assert not [x for x in out.rglob("*.*") if str(tmp_path.parent).encode() in x.read_bytes()]

    (out / "maps/0001-mine.png").write_text("mine")
    assert "--force" in cli("explain", run, new, "--out", out, code=1).stderr
    assert "not written by this command" in cli("explain", run, new, "--out", new, "--force", code=1).stderr
    cli("explain", run, new / "000.png", "--out", out, "--force")
    assert sorted(x.name for x in (out / "maps").iterdir()) == ["0001-000.png", "0001-mine.png"]
    (out / "explanation.csv").write_text("corrected")
    assert "explanation.csv has changed" in cli("explain", run, new, "--out", out, "--force", code=1).stderr
    np.save(tmp_path / "many.npy", np.zeros((1001, 8, 8), np.uint8))
    assert "1,000 images at most" in cli("explain", run, tmp_path / "many.npy", "--out", tmp_path / "x", code=1).stderr


@pytest.mark.parametrize(("peak", "is_outlined"), [(0.99, False), (1.01, True)])
def test_an_outline_is_drawn_just_when_the_level_is_passed(peak, is_outlined):
    values = np.zeros((4, 4))
    values[1, 2] = peak
    drawn = heat.overlay(np.zeros((64, 64, 3), np.uint8), values, heat.SCALED)
    assert (drawn == (0, 255, 255)).all(2).any() == is_outlined


def test_a_report_of_one_class_has_heat_maps_and_nothing_on_classes(run):
    text = (run / "report.html").read_text(encoding="utf-8")
    assert "Rejected in other classes" in text
    assert sorted(re.findall(r"(hole|knot)</bdi>.*other classes.*\d+ of 20", text)) == ["hole", "knot"]
    assert "under its heat map" in text
    assert [x for x in ("right class", "Confusion", "losed-set", "Ambiguous") if x in text] == []


def test_calibrate_keeps_the_training_images_and_the_reports_maps(cli, run, tmp_path, undrawn):
    np.save(tmp_path / "field.npy", GOOD[100:160])
    cli("calibrate", run, tmp_path / "field.npy", "--out", tmp_path / "run")
    assert len(pyroset.load(tmp_path / "run").explain(GOOD[:1]).nearest) == 4
    assert report(tmp_path / "run").get("heat").text


def test_masks_give_one_pixel_auroc_however_they_are_given(cli, run, product, inspector, tmp_path):
    def of(*arguments):
        return json.loads(cli("evaluate", *arguments, "--json").stdout)["pixel_auroc"]

    save_all(tmp_path / "flawed", FLAWED)
    save_all(tmp_path / "masks", MASKS.astype(np.uint8))
    images, labels = np.r_[GOOD[:30], FLAWED], ["good"] * 30 + ["hole"] * 40
    in_python = pyroset.evaluate(inspector, images, labels, masks=[None] * 30 + list(MASKS))["pixel_auroc"]
    flat = of(run, product / "test/good", "--unknown", tmp_path / "flawed", "--masks", tmp_path / "masks")
    assert [of(run), of(run / "model.safetensors", product), flat] == pytest.approx([in_python] * 3, abs=1e-4)
    assert in_python > 0.95
    assert of(run, "--unknown", tmp_path / "flawed", "--masks", tmp_path / "masks") == pytest.approx(flat, abs=0.01)
    assert "; AUPRO: " in cli("evaluate", run).stdout
    assert "no mask belongs" in cli("evaluate", run, "--masks", run / "diagnostics", code=1).stderr


def test_a_mask_never_goes_to_another_folders_image(product, inspector, tmp_path):
    copy = shutil.copytree(product, tmp_path / "cloth")
    (copy / "ground_truth/hole/000_mask.png").unlink()
    names = [str(copy / "test" / kind / "000.png") for kind in ("hole", "knot")]
    assert masks_in(copy / "ground_truth", names) == {names[1]: copy / "ground_truth/knot/000_mask.png"}
    with pytest.warns(PyrosetWarning, match="1 unknown image with no mask"):
        pyroset.evaluate(inspector, names, ["hole", "knot"], masks=copy / "ground_truth")
    save_all(tmp_path / "flat", MASKS[:1])
    with pytest.raises(PyrosetError, match="could be the mask of"):
        masks_in(tmp_path / "flat", names)
    with pytest.raises(PyrosetError, match="is 24×32, and the image 32×24"):
        read_mask(MASKS[0].T, "it", (24, 32))


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_a_mask_is_turned_upright_once(kind, tmp_path):
    (exif := Image.Exif())[274] = 3  # half a turn
    Image.fromarray(MASKS[0, ::-1, ::-1]).convert("L").save(path := tmp_path / f"mask.{kind}", exif=exif)
    np.testing.assert_array_equal(read_mask(path, "it", (24, 32)), MASKS[0])


def test_a_mask_that_is_a_program_is_not_opened(tmp_path):
    Image.fromarray(MASKS[0]).convert("L").save(tmp_path / "mask.png", "eps")
    with pytest.raises(PyrosetError, match="cannot identify image file"):
        read_mask(tmp_path / "mask.png", "it", (24, 32))


@pytest.mark.parametrize("form", ["1", "L", "P", "RGB", "RGBA", "I;16", "red", "labels", "jpeg"])
def test_a_mask_is_the_same_however_it_is_saved(form, tmp_path):
    mask, path = MASKS[0, :, :24].repeat(2, 0).repeat(2, 1), tmp_path / "mask.png"
    mask[:8, :8] = True
    special = {"red": mask[..., None] * [255, 0, 0], "labels": mask * (1 + np.arange(48) % 3), "jpeg": mask * 255}
    picture = Image.fromarray(special.get(form, mask * 255).astype(np.uint8))
    (picture if form in special else picture.convert(form)).save(path, "jpeg" if form == "jpeg" else "png")
    np.testing.assert_array_equal(read_mask(path, "it", (48, 48)), mask)
