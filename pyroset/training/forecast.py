"""How much of a new, similar class the model would catch, estimated with no unknown image at all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.guides import Guide
from pyroset.guides.score_head import ScoreHead
from pyroset.model.neck import POOL_SCORE
from pyroset.predictive.calibration import RATES, Calibration, least_rate
from pyroset.predictive.metrics import auroc, forecast_measures
from pyroset.training.recipes import TrainingData
from pyroset.training.recipes.head_tasks import set_head_mode, set_head_task

_MIN_LEFT_OUT = 3  # images: a class that was added by labelling may have one


def forecast(data: TrainingData, guide: Guide, rate: float | None) -> dict[str, Any] | None:
    """Each set of left-out classes is scored by the mode of a set head that learnt from the other sets alone.

    docs/formats.md describes the result. None if no classes could be left out.
    """
    rehearsals, head = [x for x in data.rehearsals if len(x.left_out)], data.set_task.head
    telling = [x for x in rehearsals if len(x.left_out) >= _MIN_LEFT_OUT]
    if len(telling) < 2 or not isinstance(head, ScoreHead):
        return None
    known, left_out = list[Tensor](), list[Tensor]()
    names = [name for name in data.neck.score_names if name != POOL_SCORE]  # the pool holds no left-out class
    for tested in telling:
        task = set_head_task(
            [x for x in rehearsals if x is not tested], names, head.base_rate, is_tiled=head.favours_last
        )
        mode = set_head_mode(task, guide)
        known.append(mode(tested.known.to(CPU))[0, :, 1].double())
        left_out.append(mode(tested.left_out.to(CPU))[0, :, 1].double())
    # One rehearsal has too few known images for a threshold of its own.
    n_known = len(np.unique(np.concatenate([x.known_indices for x in telling])))  # few groups serve several times
    rates = (x for x in (*RATES, 0.2, rate) if x is not None and x >= least_rate(n_known))
    caught = {
        at: _summary([float(rule.is_rejected(x).mean()) for x in left_out])
        for at, rule in Calibration.of(torch.cat(known)).at_each(rates).items()
    }
    return {
        "auroc": _summary([auroc(a.numpy(), b.numpy()) for a, b in zip(known, left_out, strict=True)]),
        "caught": [{"reject_rate": at} | shares for at, shares in caught.items()],
        "rehearsals": len(telling),
    }


def _summary(values: list[float]) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "lowest": min(values), "highest": max(values)}


def in_words(found: dict[str, Any]) -> str:
    shares = [f"{title} is {x['mean']:.1%}" for title, x in forecast_measures(found).items()]
    return f"forecast for a new class like the known ones: {', and '.join(shares[:2])}"


def side_by_side(before: Any, after: Any) -> list[tuple[str, float, float]]:
    """Two forecasts, as rows of a measure and its two values."""
    earlier, later = forecast_measures(before), forecast_measures(after)
    return [(f"left-out classes, {x}", earlier[x]["mean"], later[x]["mean"]) for x in earlier if x in later][:2]
