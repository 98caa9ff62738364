"""Keeps the caller's torch settings out of our results, and gives them back as they were.

Every way into the package enters one of two blocks: `isolated` to predict, and `seeded` to fit or load.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from pyroset.base.devices import CPU
from pyroset.base.threads import SharedContext

_ONE_SEEDED_THREAD = threading.RLock()


@contextmanager
def _full_precision(backend: Any) -> Iterator[None]:
    """TF32 or bfloat16 in place of float32 would move probabilities by 1e-3."""
    before = backend.fp32_precision
    if before in ("none", "ieee"):
        yield
        return
    backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        backend.fp32_precision = "none"  # which means "inherit", and is right if that is where `before` came from
        if backend.fp32_precision != before:
            backend.fp32_precision = before


@contextmanager
def _exact_arithmetic(device_type: str) -> Iterator[None]:
    """Process-wide flags, changed only where they would make float32 inexact or cuDNN unrepeatable."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        if device_type == "cuda":
            reducible = backends.cuda.matmul, backends.cudnn.conv
            for flag, value in (("deterministic", True), ("benchmark", False)):
                stack.callback(setattr, backends.cudnn, flag, getattr(backends.cudnn, flag))
                setattr(backends.cudnn, flag, value)
        else:
            reducible = backends.mkldnn.matmul, backends.mkldnn.conv
        for backend in reducible:
            stack.enter_context(_full_precision(backend))
        yield


EXACT_ARITHMETIC = {kind: SharedContext(partial(_exact_arithmetic, kind)) for kind in ("cpu", "cuda")}


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Plain float32 arithmetic, whatever the caller's autocast or default device. Any number of threads may enter.

    The default dtype is process-wide and is left alone, so code that runs in this block must name its dtypes.
    """
    with ExitStack() as stack:
        for kind in dict.fromkeys(("cpu", device.type)):
            if kind in EXACT_ARITHMETIC:
                stack.enter_context(EXACT_ARITHMETIC[kind])
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        yield


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """`isolated`, with gradients on, float32 as the default dtype, and torch seeded.

    The random state, the default dtype and Pyro's handler stack are process-wide, so threads take turns here.
    """
    on_cpu = device.type == "cpu"
    with (
        _ONE_SEEDED_THREAD,
        isolated(device),
        torch.inference_mode(False),
        torch.enable_grad(),
        _default_dtype(torch.float32),
        torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type),
    ):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
