"""Tracing takes seconds, so each model here stands for several kinds of layer, neck and encoder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from torch import nn
from torchvision.transforms import Normalize

import pyroset
from pyroset.data.inputs import as_samples
from pyroset.deploy import exporting, onnx_graph
from pyroset.predictive.calibration import _bisect
from pyroset.training.recipes import head_tasks
from tests.encoders.tiny import QUICK, noise, save_dinov2
from tests.synthetic import bars, blobs, cloths, speckles

pytestmark = pytest.mark.usefixtures("quiet")
RELEASED = Path(__file__).parents[1] / "released" / "format-1"
SCRIPT = (Path(__file__).parents[2] / "docs/label.py").read_text("utf-8")


def run(path, values):
    session = onnxruntime.InferenceSession(path)
    names = [x.name for x in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: values}), strict=True))


def assert_answers_alike(path, model, images, values=None):
    """Alone, and in a batch."""
    if values is None:
        inner = model
        values = as_samples(images).with_scale(inner.input_scale).read(inner.encoder.frame)
    expected = model.predict(images)
    for count in (1, len(values)):
        found = run(path, values[:count])
        assert set(found) - {"heat_maps"} == set(expected.arrays()) - {"novelty_scores"} | {"confidence"}
        for name in ("label", "verdict", "class_index"):
            assert found[name].tolist() == getattr(expected, name)[:count].tolist()
        for name in ("probs", "known_probs", "confidence", "entropy", "mutual_information", "mc_error"):
            np.testing.assert_allclose(found[name], getattr(expected, name)[:count], rtol=0, atol=1e-4, err_msg=name)
        np.testing.assert_allclose(found["unknown_score"], expected.unknown_score[:count], rtol=1e-3, atol=1e-3)
        one_rank = 1.01 / model.calibration["images"]
        np.testing.assert_allclose(found["p_value"], expected.p_value[:count], atol=one_rank)
    return found


def photos(count, seed=0):
    """Bars in colour."""
    images, labels = bars(count, seed, size=28)
    return (images[..., None] * np.random.default_rng(seed).uniform(0.6, 1, (count, 1, 1, 3))).astype(np.uint8), labels


@pytest.fixture(scope="module")
def photo_run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    save_dinov2(folder / "network")
    np.savez(folder / "data.npz", *photos(300))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyroset.report.write_report", str)
        options = ["--option", "guide.min_steps=60", "--draws", 8, "--reject-rate", 0.05]
        cli("fit", folder / "data.npz", "--encoder", f"hf:{folder / 'network'}", "--out", folder / "run", *options)
    return folder / "run"


@pytest.fixture(scope="module")
def photo_file(cli, photo_run):
    cli("export", photo_run, "--out", path := photo_run.parent / "photos.onnx")
    return path


@pytest.fixture
def traced(photo_file, monkeypatch):
    """`export` starts from the graph that was traced already."""
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda _: onnx.load(photo_file))


def assert_script_labels_as_predict_does(path, model, images, folder):
    files = []
    for index, size in enumerate([(40, 30), (301, 450), (1100, 1500), (2600, 2100)] * 2):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = index + 1
        picture = Image.fromarray(images[index]).resize(size).convert(["RGB", "L", "CMYK"][index % 3])
        picture.save(file := folder / f"{index}.jpg", exif=exif)
        files.append(file)
    check = "assert not {'torch', 'pyroset', 'onnx'} & set(sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT + check, path, *files], text=True).splitlines()
    expected = model.predict(files)
    assert [line.split("\t")[1] for line in lines] == expected.label.tolist()
    assert [float(line.split("\t")[2]) for line in lines] == pytest.approx(expected.confidence, abs=2e-4)
    assert len(set(expected.confidence.round(3))) > 3


def test_a_photo_model_and_the_manuals_script(photo_run, photo_file, tmp_path):
    model, images = pyroset.load(photo_run), np.concatenate([photos(30, 1)[0], noise(3, 28, 28, 3)])
    assert set(assert_answers_alike(photo_file, model, images)["class_index"]) == {-1, 0, 1, 2}
    assert_script_labels_as_predict_does(photo_file, model, images, tmp_path)
    graph = onnx.load(photo_file)
    onnx.checker.check_model(graph)
    metadata = {x.key: json.loads(x.value) for x in graph.metadata_props}
    assert (metadata["classes"], metadata["reject_rate"], graph.graph.input[0].name) == (model.classes, 0.05, "pixels")
    assert b"site-packages" not in photo_file.read_bytes()


def test_the_default_model_of_digits(model, tmp_path):
    model.export(path := tmp_path / "model.onnx")
    assert_answers_alike(path, model, np.concatenate([bars(40, seed=1)[0], speckles(5, seed=1)]))


@pytest.mark.parametrize("name", ["paper", "supervised", "samplers", "timm", "dinov2"])
def test_models_of_format_1(name, tmp_path):
    data = json.loads((RELEASED / "expected" / f"{name}.json").read_text("utf-8"))["data"]
    model, pool = pyroset.load(RELEASED / "runs" / name), np.load(RELEASED / "data" / f"{data}-pool.npy")
    model.export(path := tmp_path / "model.onnx", images=pool)
    assert_answers_alike(path, model, pool)
    if name == "timm":
        assert_script_labels_as_predict_does(path, model, pool, tmp_path)


def test_heat_maps_and_your_own_module(tmp_path):
    torch.manual_seed(0)
    model = pyroset.fit(cloths(60)[0], ["good"] * 60, encoder=nn.Conv2d(1, 16, 4, 2), **QUICK)
    model.export(path := tmp_path / "model.onnx")
    images = np.concatenate([cloths(3, 1)[0], cloths(3, 1, flawed=True)[0]])
    np.testing.assert_allclose(
        assert_answers_alike(path, model, images)["heat_maps"], model.explain(images).heat_maps, atol=1e-3
    )


class Pooled(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.layers = nn.Sequential(Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]), nn.Conv2d(3, 8, 3, 2), nn.ReLU())
        self.finish = finish

    def forward(self, images):
        return self.finish(self.layers(images).mean((2, 3), keepdim=True))


@pytest.mark.parametrize("finish", [lambda x: x.squeeze(), lambda x: x.view(len(x), -1)], ids=["squeeze", "len"])
def test_your_own_module_that_normalises_and_gives_a_row_for_each_image(finish, tmp_path):
    torch.manual_seed(0)
    model = pyroset.fit(*photos(60), encoder=Pooled(finish), **QUICK)
    model.export(path := tmp_path / "model.onnx")
    assert_answers_alike(path, model, photos(7, 1)[0])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_module_that_cannot_be_traced_gets_one_line(tmp_path, capfd):
    torch.manual_seed(0)
    branching = Pooled(lambda x: x.flatten(1) if x.min() >= 0 else -x.flatten(1))
    for module, cause in [(branching, "data-dependent"), (torch.jit.script(nn.Conv2d(3, 4, 3)), "TorchScript")]:
        with pytest.raises(pyroset.PyrosetError, match=cause):
            pyroset.fit(*photos(60), encoder=module, **QUICK).export(tmp_path / "model.onnx")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("variant", ["shortlisted", "heteroscedastic"])
def test_features_that_need_float64_and_the_rarer_heads(variant, tmp_path, monkeypatch):
    monkeypatch.setattr(head_tasks, "_MAX_CLASSES_ALL_DRAWN", 16)
    features, labels = blobs(200, width=20, classes=20)
    features = features.astype(float) + 1e9
    options = {"guide.min_steps": 30, "recipe.heteroscedastic": variant == "heteroscedastic"}
    guides = {"set_guide": "laplace"} if variant == "shortlisted" else {"guide": "meanfield"}
    model = pyroset.fit(features[:160], labels[:160], encoder="none", draws=8, options=options, **guides)
    assert model.class_head.spec()["layers"][-1] in ("shortlisted", "noisy logits")
    model.export(path := tmp_path / "model.onnx")
    assert_answers_alike(path, model, features[160:], features[160:])
    features[:3, 0] = np.nan, np.inf, 1e40
    found = run(path, features[:4])
    assert (set(found["label"][:3]), set(found["verdict"][:3]), found["p_value"].argmax()) == (
        {"unknown"},
        {"unknown"},
        3,
    )


@given(st.lists(st.integers(-5, 5), min_size=1), st.lists(st.integers(-6, 6), min_size=1))
def test_bisection_is_searchsorted(rising, values):
    rising, values = torch.tensor(sorted(rising)).double(), torch.tensor(values).double()
    assert torch.equal(_bisect(rising, values), torch.searchsorted(rising, values))


def test_a_file_that_answers_otherwise_is_not_kept(photo_run, traced, tmp_path):
    (path := tmp_path / "model.onnx").write_text("earlier")
    other = pyroset.load(photo_run)
    other.class_head.layers[-1].bias[0] += 0.01
    with pytest.raises(pyroset.PyrosetError, match="probabilities differ"):
        other.export(path)
    stricter = pyroset.load(photo_run).at(0.9)
    with pytest.raises(pyroset.PyrosetError, match="does not apply the model's threshold"):
        stricter.export(path, images=photos(20, 4)[0])
    assert [x.read_text() for x in tmp_path.iterdir()] == ["earlier"]


def test_a_module_that_counts_its_batch_and_returns_features(tmp_path):
    class Flat(nn.Module):
        def forward(self, images):
            return images.reshape(len(images), -1)[:, ::7]

    model = pyroset.fit(*bars(60), encoder=Flat(), **QUICK)
    model.export(path := tmp_path / "model.onnx")
    assert_answers_alike(path, model, bars(5, seed=1)[0])


def test_a_module_that_cannot_be_traced_is_refused_in_a_line(tmp_path):
    class Branching(nn.Module):
        def forward(self, images):
            return images.flatten(1) if images.sum() >= 0 else -images.flatten(1)

    model = pyroset.fit(*bars(30), encoder=Branching(), **QUICK)
    with pytest.raises(pyroset.PyrosetError, match=r"^[^\n]*cannot be written as ONNX[^\n]*$"):
        model.export(tmp_path / "model.onnx")


def test_int8_keeps_the_labels_in_any_batch_with_a_threshold_of_its_own(cli, photo_run, photo_file, traced, tmp_path):
    cli("export", photo_run, "--int8", "--out", path := tmp_path / "small.onnx")
    images = np.concatenate([photos(60, 2)[0], noise(3, 28, 28, 3)])
    exact, rough = run(photo_file, images), run(path, images)
    assert (exact["label"] == rough["label"]).mean() > 0.95
    assert np.abs(exact["unknown_score"] - rough["unknown_score"]).max() > 1e-4
    np.testing.assert_allclose(run(path, images[:1])["probs"], rough["probs"][:1], atol=1e-5)
    before, after = (
        next(x for x in onnx.load(y).graph.initializer if x.name == "calibration_scores") for y in (photo_file, path)
    )
    assert before != after


def test_int8_is_refused_if_it_changes_too_much_or_lacks_images(photo_run, model, traced, tmp_path, monkeypatch):
    photo_model, path = pyroset.load(photo_run), tmp_path / "model.onnx"
    with pytest.raises(pyroset.PyrosetError, match="for pretrained encoders"):
        model.export(path, images=bars(40)[0], int8=True)
    with pytest.raises(pyroset.PyrosetError, match="at least 30 known images"):
        photo_model.export(path, int8=True)
    monkeypatch.setattr(exporting, "moved", lambda scores, *_: scores - 100)
    with pytest.raises(pyroset.PyrosetError, match="leaves only"):
        photo_model.export(path, images=photos(40, 3)[0], int8=True)
    assert not path.exists()


def test_calibration_scores_move_as_their_quantiles_did():
    random = np.random.default_rng(0)
    scores, others = np.sort(random.normal(size=200)), random.normal(size=50)
    again = scores + random.normal(0, 0.3, 200)
    np.testing.assert_allclose(exporting.moved(scores, scores, again), np.sort(again))
    np.testing.assert_allclose(exporting.moved(scores, others, others + 0.5), scores + 0.5)


def test_neither_file_holds_a_path_of_the_code_or_the_encoder(photo_run, photo_file):
    folders = (photo_run.parent, Path(pyroset.__file__).parent, Path(torch.__file__).parent)
    for file in (photo_file, photo_run / "model.safetensors"):
        assert [x for x in folders if bytes(x) in file.read_bytes()] == []


def test_the_command_replaces_nothing_unasked(cli, photo_run, photo_file, traced, tmp_path):
    path = Path(shutil.copy(photo_run / "run.json", tmp_path / "taken.onnx"))
    assert "--force" in cli("export", photo_run, "--out", path, code=1).stderr
    assert ".onnx" in cli("export", photo_run, "--out", photo_run / "model.safetensors", "--force", code=2).stderr
    assert (
        "a model file alone"
        in cli("export", photo_run / "model.safetensors", "--int8", "--out", path, "--force", code=1).stderr
    )
    assert path.read_bytes() == (photo_run / "run.json").read_bytes()
    cli("export", photo_run / "model.safetensors", "--out", path, "--force")
    assert path.read_bytes() == photo_file.read_bytes()
