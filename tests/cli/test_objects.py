"""A model of objects in scenes, through every door."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from globox import AnnotationSet
from PIL import Image
from scipy import ndimage

import pyroset
from pyroset import PyrosetError
from pyroset.data.boxes.crops import SIDES
from pyroset.data.sources import read_inputs
from pyroset.deploy.batch import COLUMNS
from pyroset.model import detecting
from pyroset.report import heat
from pyroset.runs.run import Run
from tests.data.scenes import coco, listed, save, scenes, voc
from tests.synthetic import QUICK_OPTIONS

pytestmark = pytest.mark.usefixtures("quiet")
FITTED, NEW = scenes(90), scenes(12, 1, strangers=True)
EMPTY = NEW[0]._replace(name="zero", pixels=np.zeros((40, 80), np.uint8), labels=[], boxes=[])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return voc(save(folder := tmp_path_factory.mktemp("scenes"), FITTED), FITTED) and folder


@pytest.fixture(scope="module")
def run(cli, data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyroset.report.write_report", str)
        cli("fit", data, "--out", folder := tmp_path_factory.mktemp("runs") / "objects", *QUICK_OPTIONS)
    return folder


@pytest.fixture
def new(tmp_path):
    """The images, and their boxes."""
    return save(tmp_path / "new", [*NEW, EMPTY]), coco(tmp_path / "found.json", NEW)


def shifted(picture):
    """A detector that knows the scenes, and draws its boxes a pixel off. It also finds a corner of each."""
    drawn = next(x for x in [*NEW, EMPTY, *FITTED] if np.array_equal(x.pixels, picture.convert("L")))
    return np.add([*drawn.boxes, [75, 0, 79, 4]], [1, 0, 1, 0]) if drawn.boxes else []


def test_the_run_keeps_each_scene_on_one_side(run):
    samples = Run.open(run).samples
    scenes_in = [{x.partition("#")[0] for x in rows.names()} for rows in samples.parts().values()]
    assert sum(map(len, scenes_in)) == len(set.union(*scenes_in)) == 90
    assert Run.open(run).metrics["known"]["accuracy"] > 0.85


def test_every_door_answers_a_box_as_its_crop(cli, run, new):
    (images, labels, boxes), model = listed(NEW), pyroset.load(run)
    right = model.predict([Image.fromarray(x).crop(box) for x, box in zip(images, boxes, strict=True)])
    assert (right.label == labels).mean() > 0.85
    order = np.random.default_rng(0).permutation(len(boxes))
    shuffled = model.predict([images[n] for n in order], boxes=np.array(boxes)[order])
    np.testing.assert_allclose(shuffled.probs, right.probs[order], atol=1e-5)
    assert model.explain(images, boxes=boxes).prediction.label.tolist() == right.label.tolist()
    assert pyroset.evaluate(model, images, labels, boxes=boxes)["known"]["images"] == 36
    table = pd.read_csv(io.StringIO(cli("predict", run, new[0], "--boxes", new[1]).stdout))
    assert list(table) == [*COLUMNS, *SIDES]
    assert table.source.tolist() == [str(new[0] / f"{x.name}.png") for x in NEW for _ in x.boxes]
    assert (table.label.tolist(), table[list(SIDES)].to_numpy().tolist()) == (right.label.tolist(), boxes)
    with pytest.raises(PyrosetError, match=r"xywh=5,5,0,4: the box is empty"):
        model.predict(images[:1], boxes=[[5, 5, 5, 9]])


def test_workers_give_the_same_rows(cli, run, new):
    arguments = "predict", run, new[0], "--boxes", new[1]
    alone, shared = (pd.read_csv(io.StringIO(cli(*arguments, *x).stdout)) for x in ([], ["--workers", 1]))
    pd.testing.assert_frame_equal(alone, shared, atol=1e-4)


def test_a_coco_output_opens_elsewhere_and_is_a_pool_to_label(cli, run, new, tmp_path, monkeypatch):
    (new[0] / "s1_0.png").write_bytes(b"damaged")
    (out := tmp_path / "out").mkdir()
    result = cli("predict", run, new[0], "--boxes", new[1], "--out", pool := out / "pool.coco.json")
    assert "1 of 45 images could not be read" in result.stderr
    opened = AnnotationSet.from_coco(pool)
    assert set(opened.image_ids) == {f"{x.name}.png" for x in [*NEW[1:], EMPTY]}
    assert [list(x.ltrb) for x in opened["s1_1.png"].boxes] == NEW[1].boxes
    assert "unknown" in {x.label for x in opened.all_boxes}

    cli("suggest", run, pool, "--count", 3, "--out", table := out / "labels.csv")
    rows = list(csv.DictReader(table.open(encoding="utf-8-sig")))
    pd.DataFrame(rows).assign(label="unknown").to_csv(table, index=False)
    monkeypatch.setattr("pyroset.report.write_report", str)
    cli("fit", "--from", run, "--labels", table, "--out", out / "refit")
    assert Run.open(out / "refit").samples.negatives.names() == [x["source"] for x in rows]
    assert pyroset.load(out / "refit").has_boxes
    assert "holds boxes" in cli("predict", run, new[0], "--out", out / "a.coco.json", code=2).stderr


def test_scenes_with_no_boxes_are_told_of(cli, run, new):
    assert "each image is taken as one object" in cli("predict", run, new[0]).stderr
    assert "not both" in cli("predict", run, new[0], "--boxes", new[1], "--detector", "detr", code=2).stderr


def test_a_table_of_predictions_is_a_pool_and_a_row_may_repeat(cli, run, new, tmp_path):
    cli("predict", run, new[0], "--boxes", new[1], "--out", table := tmp_path / "a.csv")
    assert cli("predict", run, table).stdout == table.read_text(encoding="utf-8")
    images, _, boxes = listed(NEW)
    assert len(pyroset.load(run).survey(images + images[:1], boxes=boxes + boxes[:1]).to_frame()) == 49
    assert cli("predict", run, new[0] / "zero.png", "--boxes", new[1]).stdout.strip().endswith("right,bottom")


def test_detect_gives_a_row_for_each_object(run):
    model, images = pyroset.load(run), [EMPTY.pixels, NEW[0].pixels]
    found = model.detect(images, detector=shifted)
    boxes = shifted(Image.fromarray(images[1]))
    assert list(found)[:6] == ["source", *SIDES, "label"]
    assert found[list(SIDES)].to_numpy().tolist() == boxes.tolist()
    np.testing.assert_allclose(found.p_value, model.predict(images[1:] * 5, boxes=boxes).p_value)
    assert list(model.detect(images[:1], detector=shifted)) == list(found)
    for detector, cause in [
        (lambda _: [[0.1, 0.1, 0.9, 0.9]], "shares"),
        (lambda _: [[1] * 6], "shape"),
        (lambda _: [[30, 20, 9, 9]], "widths"),
        (3, "name"),
    ]:
        with pytest.raises(PyrosetError, match=cause):
            model.detect(images, detector=detector)


def test_a_detector_calibrates_on_the_known_objects_that_it_finds_in_new_scenes(run, caplog):
    model, trained = (
        pyroset.load(run),
        {x.rpartition("_")[2].partition(".")[0] for x in Run.open(run).samples.train.names()},
    )
    images, labels, boxes = listed([*NEW, FITTED[int(min(trained))]])
    calibrated = model.calibrate(images, labels, boxes=boxes, detector=shifted, reject_rate=0.1)
    assert (calibrated.calibration["images"], calibrated.calibration["detector"]) == (36, "shifted")
    assert model.calibrate([x.pixels for x in NEW], detector=shifted).calibration["images"] == 60
    for own, is_told in ((model, True), (calibrated, False)):
        caplog.clear()
        with caplog.at_level("INFO", "pyroset"):
            own.detect(images[:1], detector=shifted)
        assert ("calibrate with this detector" in caplog.text) == is_told


def test_the_commands_take_a_detector(cli, run, new, tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(detecting, "_find_with_network", lambda name, device, picture: shifted(picture))
    assert "60 rows" in cli("predict", run, new[0], "--detector", "detr", "--out", tmp_path / "a.csv").stderr
    result = cli("calibrate", run, voc(new[0], NEW), "--detector", "detr", "--out", tmp_path / "calibrated")
    assert f"known objects that {detecting.DETR} finds" in " ".join(result.stdout.split())
    cli("explain", run, new[0] / "s1_0.png", "--detector", "detr", "--out", tmp_path / "why")
    assert (tmp_path / "why/explanation.html").read_text(encoding="utf-8").count('alt="The box in its scene"') == 5


def test_a_box_is_drawn_where_it_lies_in_its_scene(data):
    rows = read_inputs([str(data)], boxes=True)[1:2]
    is_outline = (heat.in_scene(rows, 320) == (0, 255, 255)).all(2)
    down, across = ndimage.find_objects(is_outline.astype(int))[0]
    np.testing.assert_allclose([across.start, down.start, across.stop, down.stop], 4 * rows.boxes[0], atol=2)


def test_inspect_evaluate_audit_and_compare_read_a_detection_set(cli, run, data, new, tmp_path, undrawn):
    assert sum(x["train"] for x in json.loads(cli("inspect", data, "--json").stdout)["classes"].values()) == 360
    metrics = json.loads(cli("evaluate", run, voc(new[0], NEW), "--json").stdout)
    assert (metrics["known"]["images"], metrics["unknown"]["unknown"]["images"]) == (36, 12)
    cli("audit", run, "--out", tmp_path / "audit.csv")
    assert "#xywh=" in (tmp_path / "audit.csv").read_text(encoding="utf-8")
    cli("compare", data, "--guide", "map", "--seeds", 1, "--out", tmp_path / "compared", *QUICK_OPTIONS[2:])


def test_validation_needs_boxes_of_its_own():
    images, labels, boxes = listed(NEW)
    with pytest.raises(PyrosetError, match="validation needs its own"):
        pyroset.fit(images, labels, boxes=boxes, validation=(images, labels))


def test_a_detector_of_transformers_gives_each_object_once_in_the_images_own_pixels(model, tmp_path):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    layers = {f"{x}_{y}": n for x in ("encoder", "decoder") for y, n in (("layers", 1), ("ffn_dim", 8))}
    network = DetrForObjectDetection(DetrConfig(backbone_config=backbone, d_model=32, num_queries=4, **layers))
    for layer, bias in (network.class_labels_classifier, [9, 0, 0]), (network.bbox_predictor.layers[-1], [0] * 4):
        layer.weight.data.zero_()
        layer.bias.data = torch.tensor(bias, dtype=torch.float32)  # each query is sure of the middle half
    network.save_pretrained(tmp_path)
    DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(tmp_path)
    found = model.detect([Image.new("L", (2000, 1200))], detector=f"hf:{tmp_path}")
    assert found[list(SIDES)].to_numpy().tolist() == [[500, 300, 1500, 900]]
    with pytest.raises(PyrosetError, match="no such folder"):
        model.detect([EMPTY.pixels], detector=str(tmp_path / "gone"))

    del network.class_labels_classifier  # transformers would make up its weights
    network.save_pretrained(tmp_path)
    with pytest.raises(PyrosetError, match="lacks weights, such as class_labels_classifier"):
        model.detect([EMPTY.pixels], detector=f"{tmp_path}/")
