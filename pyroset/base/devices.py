"""Choosing a device, and everything that differs between CPU, CUDA and MPS."""

import numpy as np
import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError

CPU = torch.device("cpu")
_CPU_WORKING_BYTES = 32 << 20  # near the last-level cache: larger batches run slower
_GPU_WORKING_BYTES = 4 << 30

# Freeing one large block makes glibc reuse buffers up to that size, where it would otherwise map and zero
# them afresh for every batch and step. The block is never touched, so it costs no memory.
torch.empty(31 << 20, dtype=torch.uint8, device=CPU)


def resolve_device(name: str | torch.device) -> torch.device:
    """`auto` is CUDA or else the CPU. MPS has never been run, so it is used only when asked for by name."""
    if name == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not index.isdecimal()):
        raise PyrosetError(f"device must be auto, cpu, cuda, cuda:N or mps; got {name!r}")
    backend = torch.backends.mps if kind == "mps" else torch.get_device_module(kind)
    if not backend.is_available() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise PyrosetError(f"device {name} is not available on this machine; use cpu or auto")
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


def worker_device(name: str, worker: int | None) -> torch.device:
    """The device of a numbered worker. Workers take the GPUs in turn, unless `name` picks one."""
    device = resolve_device(name)
    if device.type == "cuda" and device.index is None and worker is not None:
        return torch.device("cuda", worker % torch.cuda.device_count())
    return device


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if device.type == "cuda":  # only CUDA keeps the source alive until an asynchronous copy has ended
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def batch_size_for(device: torch.device, floats_per_image: int) -> int:
    """How many images to work on at once, given the floats that one image keeps alive."""
    budget = _CPU_WORKING_BYTES
    if device.type == "cuda":
        held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = min((torch.cuda.mem_get_info(device)[0] + held_for_reuse) // 4, _GPU_WORKING_BYTES)
    return max(1, budget // (4 * floats_per_image))


def float64_device(device: torch.device) -> torch.device:
    return CPU if device.type == "mps" else device  # MPS has no float64


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether training gains from bfloat16 products. Prediction never uses them."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001 (torch 2.11 has no public test)
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """bfloat16 products on `device` if they are wanted and fast there, and otherwise float32 ones."""
    # Autocast empties its cache of weights only at the outermost exit, so inside a caller's autocast the
    # cache would keep the first step's weights for the whole of training.
    return torch.autocast(device.type, torch.bfloat16, wanted and has_fast_bfloat16(device), cache_enabled=False)
