"""What the robust recipe's set head is, and what it is trained on."""

import numpy as np
import torch

from pyroset.guides.score_head import ScoreHead
from pyroset.model.scores.base import view_and_kind
from pyroset.training.recipes.base import HeadTask
from pyroset.training.recipes.cross_fitting import Rehearsal

_LABELLED_SHARE, _MAX_REPEATS = 0.25, 5  # of the known examples: what the labelled negatives are repeated up to
_MAX_SCORE = 10.0  # or one stray among the known images would flatten the head


def set_head_task(rehearsals: list[Rehearsal], score_names: list[str], base_rate: float) -> HeadTask:
    """From standardised scores."""
    known, labelled = torch.cat([x.known for x in rehearsals]), torch.cat([x.labelled for x in rehearsals])
    repeats = int(np.clip(_LABELLED_SHARE * len(known) // max(1, len(labelled)), 1, _MAX_REPEATS))
    unknown = [*(x.left_out for x in rehearsals), *(x.synthetic for x in rehearsals), labelled.repeat(repeats, 1)]
    inputs = torch.cat([known.clamp(max=_MAX_SCORE), *unknown])
    is_unknown = torch.arange(len(inputs), device=inputs.device) >= len(known)
    example_rate = (len(inputs) - len(known) + 0.5) / (len(inputs) + 1)
    return HeadTask(inputs, is_unknown.long(), score_head(score_names, base_rate, example_rate), lr_multiplier=20)


def score_head(score_names: list[str], base_rate: float, example_rate: float) -> ScoreHead:
    views = np.unique([view_and_kind(name)[0] for name in score_names], return_inverse=True)[1]
    return ScoreHead((len(score_names), 2), views=tuple(views.tolist()), base_rate=base_rate, example_rate=example_rate)
