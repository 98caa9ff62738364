"""Keeps the caller's torch settings out of our results, and gives them back as they were.

Every way into the package enters one of three blocks: `isolated` to predict, `building` to load, and `seeded` to fit.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pyroset.base.devices import CPU
from pyroset.base.threads import SharedContext

_ONE_SEEDED_THREAD = threading.RLock()
_BACKENDS: Any = torch.backends


@contextmanager
def _restoring_precision(*backends: Any) -> Iterator[None]:
    precisions = [backend.fp32_precision for backend in backends]
    try:
        yield
    finally:
        for backend, before in zip(backends, precisions, strict=True):
            for value in ("none", before):  # "none" inherits, which is right if that is where `before` came from
                if backend.fp32_precision != before:
                    backend.fp32_precision = value


@contextmanager
def _exact_on_cpu() -> Iterator[None]:
    """bfloat16 or TF32 in place of float32 would move probabilities by 1e-3."""
    backends = _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv
    with _restoring_precision(*backends):
        for backend in backends:
            if backend.fp32_precision not in ("none", "ieee"):
                backend.fp32_precision = "ieee"
        yield


@contextmanager
def _exact_on_cuda() -> Iterator[None]:
    """No TF32, and a repeatable cuDNN. torch has an older and a newer set of flags, and raises if they disagree."""
    cudnn = _BACKENDS.cudnn
    backends = _BACKENDS.cuda.matmul, cudnn.conv, cudnn.rnn
    with _restoring_precision(*backends, _BACKENDS.mkldnn.matmul), ExitStack() as stack:
        with suppress(RuntimeError):  # the caller has left the older flags behind already
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for flag, value in (("allow_tf32", False), ("deterministic", True), ("benchmark", False)):
            with suppress(RuntimeError):
                stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
                setattr(cudnn, flag, value)
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield


EXACT_ARITHMETIC = {"cpu": SharedContext(_exact_on_cpu), "cuda": SharedContext(_exact_on_cuda)}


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


class _OwnGenerator(TorchFunctionMode):
    """In this thread alone, layers draw their initial weights from a generator of ours."""

    _INITIALISERS = frozenset(("uniform_", "normal_", "kaiming_uniform_", "rand", "randn", "randperm"))

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = {"generator": self._generator} if getattr(func, "__name__", "") in self._INITIALISERS else {}
        return func(*args, **(kwargs or {}) | own)


@contextmanager
def building() -> Iterator[None]:
    """`isolated`, for making layers on the CPU whose weights are then loaded. Any number of threads may enter."""
    with isolated(CPU), torch.inference_mode(False), torch.no_grad(), _OwnGenerator():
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
        ExitStack() as stack,
        torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type),
    ):
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
