"""The caller's torch settings change no result, and are left as they were."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch

import pyroset
from pyroset.base.torch_state import EXACT_ARITHMETIC
from pyroset.guides import NUTS, SGLD, Dropout, MeanField
from pyroset.training.recipes import embedder
from tests.data.folders import save_images
from tests.guides.tiny import quick
from tests.synthetic import bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet")
RELEASED = Path(__file__).parents[1] / "released/format-1"
BACKENDS = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul)


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def bfloat16_products():
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = "none"


CALLERS = {
    "float64": float64,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "inference mode": torch.inference_mode,
    "default device": lambda: torch.device("meta"),
    "bfloat16 products": bfloat16_products,
    "pyro handler": lambda: pyro.plate("theirs", 3),
}


def state():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), torch.is_autocast_cache_enabled()),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        [backend.fp32_precision for backend in BACKENDS],
        (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
        torch.distributions.Distribution._validate_args,
        torch.get_rng_state().numpy().tobytes(),
    )


def assert_same(first, second):
    for field in fields(first):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name), field.name, strict=True)


def fit_images():
    images, labels = bars(30, size=8)
    return pyroset.fit(images, labels, guide=quick(Dropout), set_guide=quick(MeanField), device="cpu"), images


def fit_features():
    features, labels = blobs(60)
    guides = {"guide": quick(SGLD), "set_guide": quick(NUTS)}
    return pyroset.fit(features, labels, unknown=-features[:9], encoder="none", recipe="paper", **guides), features


@pytest.mark.parametrize("fit", [fit_images, fit_features])
def test_fit_gives_the_same_model_to_every_caller(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "_MIN_STEPS", 10)
    model, inputs = fit()
    for name, caller in CALLERS.items():
        monkeypatch.setenv("PYROSET_CACHE", str(tmp_path / name))  # so that the encoder is really trained again
        with caller():
            before, (other, _) = state(), fit()
            assert state() == before, name
        assert_same(other.predict(inputs), model.predict(inputs))


@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
@pytest.mark.parametrize(
    ("run", "data"), [("paper", "grey"), ("supervised", "grey"), ("timm", "colour"), ("dinov2", "colour")]
)
def test_load_predict_and_suggest_give_the_same_to_every_caller(caller, run, data, tmp_path):
    images, usual = np.load(RELEASED / f"data/{data}-pool.npy"), pyroset.load(RELEASED / "runs" / run)
    with caller():
        before, model = state(), pyroset.load(RELEASED / "runs" / run)
        predictions, picks = [model.predict(images), usual.predict(images)], model.suggest(images, count=3)
        assert len(model.predict(images[:0])) == 0
        model.save(tmp_path / "model.safetensors")
        assert state() == before
    for prediction in (*predictions, model.predict(images), pyroset.load(tmp_path).predict(images)):
        assert_same(prediction, usual.predict(images))
    assert picks.tolist() == usual.suggest(images, count=3).tolist()


def test_threads_share_a_model_and_leave_no_trace(model, robust_run, tmp_path):
    batches = [save_images(tmp_path / str(seed), [*bars(9, seed)[0], *speckles(2, seed)]) for seed in range(4)]
    alone = [model.predict(batch) for batch in batches]
    with bfloat16_products(), float64(), ThreadPoolExecutor(4) as threads:
        before = state(), list(warnings.filters)
        loads = [threads.submit(pyroset.load, robust_run) for _ in range(2)]
        together = list(threads.map(model.predict, 10 * batches))
        assert all(load.result().classes == model.classes for load in loads)
        assert (state(), warnings.filters) == before
    for prediction, expected in zip(together, 10 * alone, strict=True):
        assert_same(prediction, expected)


def test_tf32_stays_off_until_the_last_thread_has_finished():
    conv, before = torch.backends.cudnn.conv, state()
    inside, finish = threading.Event(), threading.Event()

    def compute():
        with EXACT_ARITHMETIC["cuda"]:
            inside.set()
            finish.wait(30)

    thread = threading.Thread(target=compute)
    assert conv.fp32_precision == "tf32"
    with EXACT_ARITHMETIC["cuda"]:
        thread.start()
        inside.wait(30)
    during = conv.fp32_precision, torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32
    finish.set()
    thread.join()
    assert during == ("ieee", True, False)
    assert state() == before


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_older_flags_stay_readable_on_cuda_and_come_back(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        before = state()
        with EXACT_ARITHMETIC["cpu"], EXACT_ARITHMETIC["cuda"]:
            assert (torch.backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()) == (False, "highest")
        assert (state(), torch.get_float32_matmul_precision()) == (before, precision)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize("run", ["paper", "timm", "dinov2"])
def test_load_never_touches_the_generator_that_other_threads_draw_from(run, monkeypatch):
    before = state()
    monkeypatch.setattr(torch, "set_rng_state", None)
    pyroset.load(RELEASED / "runs" / run)
    assert state() == before
