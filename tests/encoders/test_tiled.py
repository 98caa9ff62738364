"""Small flaws in large images: the tiles, the choice of scale, and a model that has them."""

import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import pyroset
from pyroset import PyrosetError
from pyroset.data.pixels import Frame
from pyroset.encoders.base import Encoded, Encoder, as_float, in_context
from pyroset.encoders.catalogue import fetch_joined
from pyroset.encoders.tiled import Tiled
from pyroset.predictive.metrics import auroc
from pyroset.training import choosing
from tests.deploy.test_export import assert_answers_alike
from tests.encoders.tiny import QUICK, SQUARE, noise, save_dinov2, save_timm

pytestmark = pytest.mark.usefixtures("quiet")


class Local(Encoder):
    """Each patch is the colour of its own 4×4 pixels."""

    def __init__(self, height, width):
        super().__init__("local", Frame(4 * height, 4 * width, 3), {"colour": 3}, 1000)

    def forward(self, pixels):
        return as_float(pixels).mean((2, 3))

    def with_patches(self, pixels):
        patches = F.avg_pool2d(as_float(pixels.clone()), 4).permute(0, 2, 3, 1)
        return Encoded(self(pixels), patches)


@given(st.integers(3, 20), st.integers(3, 20), st.floats(0.3, 3), st.integers(150, 175), st.sampled_from([0, 0.1]))
def test_tiles_join_with_no_seam_and_keep_the_shape(height, width, aspect, size, shrink):
    encoder = Tiled("local", [Local(height, width)], has_colour=False).at_size(
        SQUARE._replace(aspect=aspect), size, shrink
    )
    for found, wanted in zip(encoder.frame.shape, (size / aspect**0.5, size * aspect**0.5), strict=False):
        assert (1 - shrink) * (wanted - 2) <= found <= wanted + 2
    pixels = torch.tensor(noise(2, *encoder.frame.shape))
    features, patches = encoder.encode_with_patches(pixels)
    torch.testing.assert_close(patches, in_context(Local(1, 1).with_patches(pixels).patches, 0.25))
    torch.testing.assert_close(features, encoder.encode(pixels))


def test_a_frame_stays_within_its_limit():
    encoder = Tiled("local", [Local(16, 16)], has_colour=False).at_size(SQUARE._replace(aspect=16), 4096)
    assert encoder.frame == Frame(256, 4096, 3)


def test_a_convolutional_network_is_tiled_too(tmp_path):
    save_timm(tmp_path / "net", "resnet10t", side=64)
    encoder = fetch_joined(f"timm:local-dir:{tmp_path / 'net'}", SQUARE, None, True).at_size(SQUARE, 160)
    assert encoder.encode_with_patches(torch.tensor(noise(1, 160, 160, 3))).patches.shape[1:3] == (20, 20)


def sheets(count, seed=0, *, darker=0):
    """Grey [count, 112, 224] with large shadows, and the corner (top, left) of a mark of 3×6 pixels."""
    random = np.random.default_rng(seed)
    shadows = F.interpolate(torch.tensor(random.normal(150, 12, (count, 1, 4, 8))), (112, 224), mode="bicubic")
    images, corners = (
        shadows[:, 0].numpy() + random.normal(0, 2, (count, 112, 224)),
        random.integers(0, [108, 217], (count, 2)),
    )
    for image, (top, left) in zip(images, corners, strict=True):
        image[top : top + 3, left : left + 6] -= darker
    return images.clip(0, 255).astype(np.uint8), corners


GOOD, (MARKED, CORNERS) = sheets(60, 1)[0], sheets(20, 2, darker=130)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    save_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    (config := folder / "preprocessor_config.json").write_text(config.read_text().replace("28", "56"))
    return f"hf:{folder}"


def fit(network, images, **options):
    settings = QUICK | {"options": QUICK["options"] | options}
    return pyroset.fit(images, ["good"] * len(images), encoder=network, reject_rate=0.1, **settings)


@pytest.fixture(scope="module")
def inspector(network):
    return fit(network, sheets(40)[0])


def test_tiles_catch_a_mark_that_the_whole_picture_hides_and_the_rate_holds(network, inspector):
    faint, _ = sheets(20, 2, darker=50)
    whole = fit(network, sheets(40)[0], **{"encoder.size": 56})
    assert whole.encoder.n_tiles == 1 < inspector.encoder.n_tiles
    assert f"{inspector.encoder.n_tiles} tiles" in inspector.provenance["encoder_choice"]
    coarse, fine = (auroc(*(x.predict(y).unknown_score for y in (GOOD, faint))) for x in (whole, inspector))
    assert fine > 0.95 > 0.8 > coarse
    assert (inspector.predict(GOOD).class_index < 0).mean() <= 0.2


def test_the_hottest_region_is_the_mark_in_the_images_own_pixels(inspector, tmp_path):
    explanation = inspector.explain(MARKED.repeat(2, 1).repeat(2, 2))
    hottest = explanation.regions.groupby("image").first()
    top, left = (2 * CORNERS[hottest.index] + [3, 6]).T
    assert len(hottest) >= 17
    assert (hottest.left.le(left) & hottest.right.ge(left) & hottest.top.le(top) & hottest.bottom.ge(top)).all()
    assert hottest.heat.tolist() == explanation.heat_maps[hottest.index].max((1, 2)).tolist()
    assert explanation.report(tmp_path).read_text().count('alt="The hottest place') == len(hottest)
    with (tmp_path / "regions.csv").open(encoding="utf-8-sig") as file:
        assert [float(x["area"]) for x in csv.DictReader(file)] == explanation.regions.area.round(2).tolist()


def test_the_regions_of_a_box_lie_in_its_scene(inspector):
    scene = np.pad(MARKED[:1], ((0, 0), (30, 5), (50, 9)))
    alone, within = inspector.explain(MARKED[:1]), inspector.explain(scene, boxes=[[50, 30, 274, 142]])
    np.testing.assert_allclose((within.regions - alone.regions).iloc[0], [0, 50, 30, 50, 30, 0, 0], atol=1e-3)


def test_a_tiled_model_saves_and_exports(inspector, tmp_path):
    inspector.save(path := tmp_path / "model.safetensors")
    loaded = pyroset.load(path)
    np.testing.assert_allclose(*(x.predict(MARKED[:4]).unknown_score for x in (loaded, inspector)), atol=1e-5)
    loaded.export(tmp_path / "model.onnx")
    assert_answers_alike(tmp_path / "model.onnx", inspector, MARKED[:4])


@pytest.mark.parametrize(
    ("aurocs", "chosen"), [((0.97, 0.99, 1), 0), ((0.5, 0.9, 0.93), 1), ((0.5, 0.9, 0.6), 1), ((0.2, 0.05, 0.22), 2)]
)
def test_the_coarsest_scale_that_is_about_as_good_is_chosen(network, monkeypatch, aurocs, chosen):
    frames = []
    monkeypatch.setattr(
        choosing, "_rehearse", lambda bank, *_: frames.append(bank.store.encoder.frame) or aurocs[len(frames) - 1]
    )
    assert fit(network, sheets(12)[0]).encoder.frame == frames[chosen]
    assert [x.width for x in frames] == sorted(x.width for x in frames)


def test_small_images_get_no_tiles_and_size_overrides_the_choice(network):
    assert fit(network, sheets(12)[0][:, :60, :60]).encoder.frame == Frame(56, 56, 3)
    assert fetch_joined(network, SQUARE, 140, True).n_tiles == 1
    large = fetch_joined(network, SQUARE, 1400, True)
    assert (large.frame, large.overview) == (Frame(1400, 1400, 3), Frame(56, 56, 3))
    with pytest.raises(PyrosetError, match=r"size.*1,?024"):
        fit(network, sheets(12)[0], **{"encoder.size": 1400, "recipe.patch_scores": False})
    with pytest.raises(PyrosetError, match=r"size.*4,?096"):
        fit(network, sheets(12)[0], **{"encoder.size": 5000})
