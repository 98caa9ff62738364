"""Descriptions. The text network is a stand-in that knows each hue's name, and tests/encoders has the real one."""

import json

import numpy as np
import pandas as pd
import pytest
import torch.nn.functional as F

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.inputs import as_samples
from pyroset.deploy.server.monitoring import DriftMonitor
from pyroset.encoders import catalogue
from pyroset.encoders.framing import TypicalShape
from pyroset.training.words import Words
from tests.data.folders import save_images
from tests.deploy.test_export import run
from tests.encoders.tiny import QUICK, save_siglip
from tests.synthetic import MARKUP

HUES = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "rose": (200, 40, 80)}
CLASSES = ["red", "green", "blue"]
NAMED = {name: f"a {name} carton" for name in CLASSES}
FLAGS = ("--guide", "map", "--draws", 2, "--option", "guide.min_steps=20")


def cartons(names, count, seed=0):
    labels, random = np.resize(names, count), np.random.default_rng(seed)
    hues = np.array([HUES[x] for x in labels])[:, None, None] + random.normal(0, 12, (count, 1, 1, 3))
    return (hues + random.normal(0, 25, (count, 32, 32, 3))).clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    save_siglip(folder := tmp_path_factory.mktemp("siglip"))
    images, labels = cartons(list(HUES), 80, 9)
    encoder = catalogue.fetch_joined(f"hf:{folder}", TypicalShape.of(as_samples(images).identified()), None)
    points = F.normalize(encoder.features(as_samples(images))[:, :16])
    vectors = {x: F.normalize(points[labels == x].mean(0) - points.mean(0), dim=0) for x in HUES}

    def embed_texts(_, texts):
        return np.array([next((v for hue, v in vectors.items() if hue in x), vectors["rose"]) for x in texts])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "embed_texts", lambda *x: points.new_tensor(embed_texts(*x)))
        patch.setattr("pyroset.training.setting_up.SIGLIP", f"hf:{folder}")
        yield f"hf:{folder}"


@pytest.fixture(scope="module")
def described(siglip):
    parents = {"red": MARKUP, "green": "cool", "blue": "cool"}
    words = {"descriptions": NAMED, "unknown_descriptions": ["a rose carton"], "parents": parents}
    with pytest.warns(PyrosetWarning, match="unlike the others of their parent"):
        return pyroset.fit(*cartons(CLASSES, 90), **words, **QUICK)


def test_auto_takes_the_encoder_that_reads_and_the_words_are_a_score(described, siglip):
    assert described.encoder.name == siglip
    column = described.neck.score_names.index("words: named unknowns")
    known, rose = (described.predict(cartons(x, 30, 1)[0], reject_rate=0.5) for x in (CLASSES, ["rose"]))
    assert np.median(rose.novelty_scores[:, column]) > np.quantile(known.novelty_scores[:, column], 0.9)


@pytest.mark.usefixtures("quiet")
def test_wrong_descriptions_earn_no_trust_and_photos_override_right_ones(described, siglip):
    def trust(count, descriptions):
        return pyroset.fit(*cartons(CLASSES, count), descriptions=descriptions, **QUICK).neck.described.trust

    assert trust(9, dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True))) == 0
    assert trust(9, NAMED) > described.neck.described.trust > 0


def test_the_file_and_onnx_answer_alike_with_no_text_network(described, tmp_path, monkeypatch):
    monkeypatch.delattr(catalogue, "embed_texts")
    images = cartons(list(HUES), 24, 2)[0]
    described.save(tmp_path / "model.safetensors")
    model = pyroset.load(tmp_path / "model.safetensors")
    expected, found = (x.predict(images, reject_rate=0.5) for x in (described, model))
    assert (found.known_probs == expected.known_probs).all()
    assert found.parent.tolist() == expected.parent.tolist()
    model.export(tmp_path / "model.onnx", images=images)
    assert run(tmp_path / "model.onnx", images)["parent"].tolist() == model.inspect(images).prediction.parent.tolist()
    assert MARKUP not in model.explain(images, reject_rate=0.9).report(tmp_path / "why").read_text("utf-8")


def test_one_photo_a_class_gives_classes_and_no_rate_until_it_is_calibrated(siglip, tmp_path):
    with pytest.warns(PyrosetWarning) as said:
        model = pyroset.fit(*cartons(CLASSES, 3), descriptions=NAMED, **QUICK)
    assert any("no reject rate" in str(x.message) and "needs 19" in str(x.message) for x in said)
    images, labels = cartons(CLASSES, 30, 1)
    model.save(tmp_path / "model.safetensors")
    model = pyroset.load(tmp_path / "model.safetensors")
    assert model.reject_rate is None
    assert (model.predict(images).label == labels).mean() > 0.9
    assert "unknown" not in model.predict(255 - images).label
    assert "no threshold" in model.explain(images[:1]).sentences[0]
    with pytest.raises(PyrosetError, match="needs 19 calibration images and there are 0"):
        model.predict(images, reject_rate=0.05)
    (drift := DriftMonitor(model.conformal)).add(model.predict(images).p_value)
    assert (drift.share, drift.alarm) == (0, False)
    assert model.calibrate(images).reject_rate == 0.05


@pytest.mark.usefixtures("quiet")
def test_validation_images_set_the_threshold_of_one_photo_a_class(siglip):
    model = pyroset.fit(*cartons(CLASSES, 3), descriptions=NAMED, validation=cartons(CLASSES, 27, 1), **QUICK)
    assert (model.reject_rate, model.calibration["method"], model.calibration["images"]) == (0.05, "exact", 27)


def test_numbers_are_no_descriptions():
    with pytest.warns(PyrosetWarning, match="names say nothing: 0, 1"):
        Words.of(None, ["rose"], None).tell_of_undescribed(["0", "1"])


def test_gaps_in_pandas_are_no_words():
    frame = pd.DataFrame({"description": ["red", None], "parent": [np.nan, 1]}, [7, 8])
    assert Words.of(frame.description, None, frame.parent) == Words({"7": ["red"]}, {"8": "1"})


@pytest.mark.usefixtures("quiet")
def test_the_command_reads_them_and_a_refit_needs_no_text_network(cli, siglip, tmp_path, undrawn, monkeypatch):
    for name in CLASSES:
        save_images(tmp_path / "data" / "train" / name, cartons([name], 1)[0])
        save_images(tmp_path / "data" / "test" / name, cartons([name], 4, 1)[0])
    (words := tmp_path / "words.csv").write_text('Class;Description\nRed;"red; glossy"\nunknown;rose\n', "utf-8-sig")
    assert "rejects nothing" in cli("fit", tmp_path / "data", "--words", words, *FLAGS, "--out", tmp_path / "0").stdout
    assert "no threshold" in (tmp_path / "0" / "report.html").read_text("utf-8")
    for name in CLASSES:
        save_images(tmp_path / "data" / "train" / name, cartons([name], 9, 5)[0])
    monkeypatch.delattr(catalogue, "embed_texts")
    cli("fit", tmp_path / "data", "--from", tmp_path / "0", "--out", tmp_path / "1")
    record = json.loads((tmp_path / "1" / "run.json").read_bytes())
    assert record["settings"]["words"]["descriptions"] == {"red": ["red; glossy"], "unknown": ["rose"]}
    assert record["calibration"]["images"] == 27


@pytest.mark.usefixtures("quiet")
def test_a_comparison_drops_the_words_of_the_classes_that_it_leaves_out(siglip):
    found = pyroset.compare(
        *cartons(CLASSES, 120), descriptions=NAMED, guides=["map"], seeds=1, draws=2, options=QUICK["options"]
    )
    assert found.table["closed_set_accuracy"]["map"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"descriptions": {"gren": "x"}}, "'gren' has a description, but is no class; the nearest is 'green'"),
        ({"parents": {"bleu": "x"}}, "'bleu' has a parent.*'blue'"),
        ({"descriptions": NAMED, "encoder": "autoencoder"}, "text network, and 'autoencoder' lacks one"),
        ({"descriptions": NAMED, "recipe": "paper"}, "paper recipe reads no descriptions"),
        ({"descriptions": ["red"]}, "must be a dictionary"),
        ({"descriptions": {"red": " "}}, "not empty"),
        ({"unknown_descriptions": [3]}, "must be a text"),
        ({"unknown_descriptions": pd.DataFrame({"description": ["rose"]})}, "got a DataFrame"),
        ({"parents": {"red": "unknown"}}, "neither has a parent nor is one"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(PyrosetError, match=cause):
        pyroset.fit(*cartons(CLASSES, 9), **arguments)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (path := tmp_path / "words.csv").write_text(
        "My words\n\nclass,description,Parents,description 2\n7,seven,odd,VII\n8,NA,even\n"
    )
    assert Words.read(path).checked(["07", "08"]) == Words({"07": ["seven", "VII"]}, {"07": "odd", "08": "even"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("red,a red carton\nblue,a blue one\n", "columns class and description"),
        ("class,description\n", "no description and no parent"),
        ("class,description\n,red\n", "line 2: the class is missing"),
        ("class,description\nred,red, and glossy\n", "put quotes"),
        ("class,parent\nred,a\nred,b\n", "two parents"),
        ("class,parent\nred,NA\n", "line 2: 'NA' could be a name or no value"),
        ("class,description\nred,#REF!\n", "could be a name or no value"),
        ("class,parent\nred,Warm\nrose,warm\n", "differ only in how they are written"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, cause):
    (path := tmp_path / "words.csv").write_text(text)
    with pytest.raises(PyrosetError, match=cause):
        Words.read(path)
