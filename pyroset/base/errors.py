"""The exception and the warning that callers see, and the check that raises the former."""

import math
import os
import traceback
from numbers import Integral, Real


class PyrosetError(Exception):
    """A problem that the caller can mend. The message is one line and names the cause."""


class PyrosetWarning(UserWarning):
    """The work went on, but the result deserves a second look."""


def require_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limits = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise PyrosetError(f"{name} must be a whole number, {limits}; got {value!r}")


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise PyrosetError(f"{name} must be a positive number; got {value!r}")


def require_share(name: str, value: object, example: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise PyrosetError(f"{name} must lie between 0 and 1, such as {example}; got {value!r}")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    if type(error) is KeyError:
        return f"it lacks {error}"[:200]
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def cause_of(error: Exception) -> str:
    """Our own message, or else the error with its type and place, since it may be a bug in the caller's code."""
    if isinstance(error, PyrosetError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{first_line(error)} ({type(error).__name__} in {os.path.basename(place.filename)}, line {place.lineno})"
