"""Finding the labels that scikit-learn has replaced by 0, 1, 2 and so on before an estimator sees them.

It passes no word of that to the estimator, and 0..K may as well be the user's own labels. The originals are only in
the variables of the function that renumbered them, which is on the stack while it clones the estimator.
"""

import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

_HOLDERS = {  # by function, the variable whose `classes_` are the original labels
    "cross_val_predict": "le",
    "VotingClassifier.fit": "self",
    "StackingClassifier.fit": "self",
    "_parallel_build_estimators": "ensemble",  # of bagging
}


def renumberings(earlier: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each caller that has renumbered y, the labels that its numbers stand for. The `earlier` are further out."""
    frames = list(_stack(sys._getframe()))  # noqa: SLF001
    # With n_jobs, joblib asks for the later clones from a thread of its own, while the caller waits in another.
    if jobs := _jobs(frames):
        stacks = (list(_stack(top)) for top in sys._current_frames().values())  # noqa: SLF001
        frames += [frame for stack in stacks if jobs & _jobs(stack) for frame in stack]
    found = {id(labels): labels for labels in earlier}
    for frame in reversed(frames):
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            if (function := frame.f_code.co_qualname) == "_fit_binary":  # one against others: y no longer holds labels
                return []
            holder: Any = frame.f_locals.get(_HOLDERS[function]) if function in _HOLDERS else None
            if hasattr(holder, "classes_"):
                found[id(holder.classes_)] = holder.classes_
    return list(found.values())


def is_hard_vote() -> bool:
    """Whether the caller counts the predictions, and so can take only numbers that it gave."""
    return any(x.f_code.co_qualname == "VotingClassifier.predict" for x in _stack(sys._getframe()))  # noqa: SLF001


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _jobs(frames: list[FrameType]) -> set[int]:
    """The identities of the `Parallel` objects at work in them."""
    return {
        id(x.f_locals["self"]) for x in frames if x.f_code.co_qualname.startswith("Parallel.") and "self" in x.f_locals
    }
