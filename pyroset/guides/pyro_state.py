"""Keeps the caller's Pyro settings out of a fit, and gives them back as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
from torch.distributions import Distribution


@contextmanager
def isolated_pyro() -> Iterator[None]:
    """Hides our sites from any handler around the caller, such as a trace or a plate."""
    validates = Distribution._validate_args  # noqa: SLF001 (it has no getter, and Pyro's validation_enabled overwrites it)
    try:
        with pyro.poutine.block():
            yield
    finally:
        Distribution.set_default_validate_args(validates)
