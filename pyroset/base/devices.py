"""Everything that differs between CPU, CUDA and MPS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from pyroset.base.errors import PyrosetError

CPU = torch.device("cpu")
_CPU_WORKING_BYTES = 32 << 20  # near the last-level cache: larger chunks run slower
_GPU_WORKING_BYTES = 4 << 30

# Freeing one large block makes glibc reuse buffers up to that size, where it would otherwise map and zero
# them afresh for every chunk and step. The block is never touched, so it costs no memory.
torch.empty(31 << 20, dtype=torch.uint8)


def resolve_device(name: str | torch.device) -> torch.device:
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        return torch.device(next(kind for kind, test in available.items() if test()))
    kind, _, index = str(name).partition(":")
    if kind not in available or (index and not index.isdigit()):
        raise PyrosetError(f"device must be auto, cpu, cuda or mps; got {name!r}")
    if not available[kind]() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise PyrosetError(f"device {name} is not available on this machine; use cpu or auto")
    return torch.device(name)


def rows_per_chunk(device: torch.device, floats_per_row: int) -> int:
    """How many images to work on at once, given the floats that one image keeps alive."""
    budget = _CPU_WORKING_BYTES
    if device.type == "cuda":
        budget = min(torch.cuda.mem_get_info(device)[0] // 4, _GPU_WORKING_BYTES)
    return max(1, budget // (4 * floats_per_row))


def float64_device(device: torch.device) -> torch.device:
    return CPU if device.type == "mps" else device  # MPS has no float64


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether training gains from bfloat16 products. Prediction never uses them."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    enabled = wanted and has_fast_bfloat16(device)
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled)


@contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """Deterministic float32 convolutions and products: TF32 would move probabilities by 1e-3."""
    if device.type != "cuda":
        yield
        return
    conv, matmul, cudnn = torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.cudnn  # type: ignore[attr-defined]
    before = conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic
    conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic = "ieee", "ieee", True
    try:
        yield
    finally:
        conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic = before


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch for the block, then give the caller's random state back."""
    on_cpu = device.type == "cpu"
    with (
        torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type),
        reproducible(device),
        torch.enable_grad(),
    ):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
