"""A pool as a whole: what share of it is unknown, which images are, and which groups they form."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.base.errors import PyrosetError, require_share
from pyroset.base.messages import note, progress, warn
from pyroset.base.torch_state import isolated
from pyroset.data.names import counted
from pyroset.data.samples import Samples
from pyroset.labelling.groups import group_by_likeness, likeness_points
from pyroset.labelling.pool import BATCH_SIZE
from pyroset.model.calibrating import EXACT
from pyroset.model.model import Model
from pyroset.model.seen import warn_if_it_cannot_tell
from pyroset.predictive.calibration import images_needed
from pyroset.predictive.discovery import Share, benjamini_hochberg

if TYPE_CHECKING:
    import pandas

UNREADABLE, FITTED_ON, COPIED = "unreadable", "fitted on", "copied"


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """Indices are into the pool as it was given. Images that were left out count in no figure."""

    share: float
    """The posterior median share of unknowns."""
    share_interval: tuple[float, float]
    """90%."""
    flagged: np.ndarray
    """The images found to be unknown, in order."""
    groups: list[np.ndarray]
    """As `group_unknowns` gives them."""
    fdr: float
    n_calibration: int
    is_exact: bool
    """Whether the false discovery rate is guaranteed, if the pool's known images are like the calibration images."""
    columns: dict[str, np.ndarray]

    @property
    def n_images(self) -> int:
        return int((self.columns["left_out"] == "").sum())

    @property
    def fewest(self) -> int:
        """It flags either no image or at least this many, since no p-value is below 1 / (n_calibration + 1)."""
        return math.ceil(round(self.n_images / (self.n_calibration + 1) / self.fdr, 9))

    @property
    def limit(self) -> str | None:
        """Where too few calibration images may be why none is flagged: that, and how many it would take."""
        is_oddest = np.isclose(self.columns["p_value"], 1 / (self.n_calibration + 1)) & (self.columns["left_out"] == "")
        n_images, n_oddest = self.n_images, int(is_oddest.sum())
        if len(self.flagged) or (not n_oddest and self.fewest <= n_images):
            return None
        can = (
            "cannot flag any image"
            if self.fewest > n_images
            else f"can flag no fewer than {self.fewest:,} of {n_images:,} images"
        )
        n_wanted = max(1, n_oddest)
        return (
            f"{self.n_calibration:,} calibration images {can} at a false discovery rate of {self.fdr:g}, so unknowns "
            f"may be here; flagging {n_wanted:,} needs {images_needed(self.fdr * n_wanted / n_images):,} or more"
        )

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each image of the pool."""
        import pandas

        return pandas.DataFrame(self.columns)

    def to_json(self) -> dict[str, Any]:
        sources, left_out = self.columns["source"], self.columns["left_out"]
        return {
            "images": self.n_images,
            "share": self.share,
            "share_interval": list(self.share_interval),
            "fdr": self.fdr,
            "is_exact": self.is_exact,
            "calibration_images": self.n_calibration,
            "limit": self.limit,
            "flagged": sources[self.flagged].tolist(),
            "groups": [sources[group].tolist() for group in self.groups],
            "unreadable": sources[left_out == UNREADABLE].tolist(),
            "fitted_on": int((left_out == FITTED_ON).sum()),
        }

    def __repr__(self) -> str:
        low, high = self.share_interval
        return (
            f"<Survey of {counted(self.n_images, 'image')}: {self.share:.1%} unknown ({low:.1%} to {high:.1%}), "
            f"{len(self.flagged):,} flagged, {counted(len(self.groups), 'group')}>"
        )


class Scored(NamedTuple):
    """One batch. All but the first are of the images that are not left out."""

    left_out: np.ndarray
    digests: np.ndarray
    unknown_score: np.ndarray
    best_known: np.ndarray
    is_rejected: np.ndarray
    points: Tensor


def check_survey(pool: Samples, fdr: float) -> None:
    require_share("the false discovery rate", fdr, "0.1")
    if not len(pool):
        raise PyrosetError("the pool holds no image")


def score_batch(model: Model, batch: Samples) -> Scored:
    readable = (batch := model.samples(batch)).identified()
    new, left_out = readable.without(model.seen.fitted_on), np.full(len(batch), UNREADABLE)
    left_out[readable.positions_in(batch)], left_out[new.positions_in(batch)] = FITTED_ON, ""
    prediction, _, _, points = model.inspect(new, describe=lambda x: likeness_points(model, x))
    best_known = prediction.known_probs.argmax(1)
    return Scored(left_out, new.digests, prediction.unknown_score, best_known, prediction.class_index < 0, points)


def survey(model: Model, pool: Samples, fdr: float, batches: Iterable[Scored] | None = None) -> Survey:
    """`batches` are `score_batch` of the pool's, where workers make them."""
    check_survey(pool, fdr)
    if model.conformal.lacks_threshold:
        raise PyrosetError("a survey needs a model with a threshold; calibrate this one on known images first")
    warn_if_it_cannot_tell(model.seen)
    batches = batches or (score_batch(model, x) for x in pool.batches(BATCH_SIZE))
    *arrays, points = zip(*progress(batches, "surveying", math.ceil(len(pool) / BATCH_SIZE)), strict=True)
    left_out, digests, scores, best_known, is_rejected = map(np.concatenate, arrays)
    scored, first = np.flatnonzero(left_out == ""), np.sort(np.unique(digests, return_index=True)[1])
    left_out[np.delete(scored, first)], used = COPIED, scored[first]
    causes = ", ".join(f"{count:,} {cause}" for cause, count in Counter(left_out[left_out != ""].tolist()).items())
    if not len(used):
        raise PyrosetError(f"the pool has no image to survey: {causes}")
    if causes:
        note(f"left out of the survey: {causes}")

    n_calibration = len(model.conformal.scores)
    with isolated(CPU):
        p_values = model.conformal.p_values(torch.from_numpy(scores)).numpy()  # over all classes together
        groups = [used[x] for x in group_by_likeness(torch.cat(points)[first], p_values[first], is_rejected[first])]
    share = Share.of(p_values[first], n_calibration)
    flagged = used[benjamini_hochberg(p_values[first], fdr)]

    def column(values: Any, blank: Any, rows: np.ndarray = scored) -> np.ndarray:
        whole = np.full(len(pool), blank, np.result_type(np.asarray(values), np.asarray(blank)))
        whole[rows] = values
        return whole

    numbers = np.repeat(np.arange(len(groups)) + 1, list(map(len, groups)))
    columns = {
        "source": np.array(pool.names(), object),
        "flagged": column(True, False, flagged),
        "group": column(numbers, 0, np.concatenate([used[:0], *groups])),
        "best_known": column(np.array(model.classes)[best_known], ""),
        "unknown_score": column(scores, np.nan),
        "p_value": column(p_values, np.nan),
        "left_out": left_out,
    }
    is_exact = model.calibration["method"] == EXACT and not model.neck.has_learnt_pool
    found = Survey(share.estimate, share.interval, flagged, groups, fdr, n_calibration, is_exact, columns)
    if found.limit:
        warn(found.limit)
    return found
