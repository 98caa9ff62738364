"""What the robust recipe's two heads are, and what each is trained on."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.guides.base import Guide, isolated_pyro
from pyroset.guides.head import NetworkHead
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.score_head import MISSING, ScoreHead
from pyroset.model.neck import PATCH_SCORE, POOL_SCORE, Neck
from pyroset.model.scores.base import view_and_kind
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.base import HeadTask
from pyroset.training.recipes.cross_fitting import Rehearsal
from pyroset.training.recipes.examples import COPY, ORIGINAL, Examples

_MAX_CLASS_HEAD, _MAX_CLASSES_ALL_DRAWN = 55_000, 200
_REDUNDANT_WIDTH = 256  # from here, half the features can be dropped
_LABELLED_SHARE, _MAX_REPEATS = 0.25, 5  # of the known examples: what the labelled negatives are repeated up to
_MAX_SCORE = 10.0  # or one stray among the known images would flatten the head


@torch.no_grad()
def class_head_task(
    neck: Neck, examples: Examples, tuning: Samples, classes: list[str], *, heteroscedastic: bool
) -> HeadTask:
    """There are at most two examples an image, so that copies do not narrow the class head's posterior much."""
    known, features = examples[(examples.targets < len(classes)).cpu()], examples.train_set.features
    originals, encoder = known[known.kinds == ORIGINAL], features.encoder
    n_copies = min(len(originals), max(0, _MAX_CLASS_HEAD - len(originals)))
    batches = [*originals.batches(), *known[known.kinds == COPY].sample_by_target(n_copies).batches()]
    inputs = torch.cat(
        [*(neck.class_inputs(x.features) for x in batches), neck.class_inputs(features.for_training(tuning))]
    )
    labels = torch.cat([*(x.targets for x in batches), encoder.on_device(class_indices(tuning.labels, classes))])
    is_redundant = neck.embedder is None and inputs.shape[1] >= _REDUNDANT_WIDTH
    head = NetworkHead(
        (inputs.shape[1], 128, len(classes)),
        input_dropout=0.5 if is_redundant else 0.0,
        shortlists=len(classes) > _MAX_CLASSES_ALL_DRAWN and not heteroscedastic,
        heteroscedastic=heteroscedastic,
        learns_rates=True,
    )
    return HeadTask(inputs, labels, head)


def set_head_task(
    rehearsals: list[Rehearsal], score_names: list[str], base_rate: float, *, is_tiled: bool = False
) -> HeadTask:
    """From standardised scores."""
    known, labelled = torch.cat([x.known for x in rehearsals]), torch.cat([x.labelled for x in rehearsals])
    repeats = int(np.clip(_LABELLED_SHARE * len(known) // max(1, len(labelled)), 1, _MAX_REPEATS))
    unknown = [*(x.left_out for x in rehearsals), *(x.synthetic for x in rehearsals), labelled.repeat(repeats, 1)]
    inputs = torch.cat([known.clamp(max=_MAX_SCORE), *unknown])
    is_unknown = torch.arange(len(inputs), device=inputs.device) >= len(known)
    example_rate = (len(inputs) - len(known) + 0.5) / (len(inputs) + 1)
    head = score_head(score_names, base_rate, example_rate, is_tiled=is_tiled)
    return HeadTask(inputs, is_unknown.long(), head, lr_multiplier=20)


def with_pool(task: HeadTask, known: Tensor, pool: Tensor) -> HeadTask:
    """Besides the rehearsals, which lack the pool's score, the head tells the `pool` from unseen `known` images."""
    assert isinstance(task.head, ScoreHead)
    head = replace(task.head, widths=(pool.shape[1], 2), pool_odds=len(pool) / len(known))
    inputs = torch.cat([F.pad(task.inputs, (0, 1), value=MISSING), known.clamp(max=_MAX_SCORE), pool])
    labels = torch.cat([task.labels, task.labels.new_zeros(len(known)), task.labels.new_ones(len(pool))])
    return replace(task, inputs=inputs, labels=labels, head=head)


def score_head(score_names: list[str], base_rate: float, example_rate: float, *, is_tiled: bool = False) -> ScoreHead:
    names = [view_and_kind(name)[0] for name in score_names if name != POOL_SCORE]
    return ScoreHead(
        (len(score_names), 2),
        views=tuple(np.unique(names, return_inverse=True)[1].tolist()),
        base_rate=base_rate,
        example_rate=example_rate,
        favours_last=is_tiled and PATCH_SCORE in score_names,  # a refit on more classes keeps the tiles alone
        pool_odds=1.0 if POOL_SCORE in score_names else None,
    )


def set_head_mode(task: HeadTask, guide: Guide) -> Posterior:
    """Under the guide's prior, on the CPU. So few weights need no minibatches, and are found quickly."""
    head, start = guide.under_prior(task.head), [(torch.zeros(task.head.shapes[0]), torch.zeros(1))]
    layer = LastLayer.of(head, start, task.inputs.to(CPU), task.labels.to(CPU))
    with isolated_pyro():
        return layer.freeze(layer.at_mode(layer.normal()).theta[None], "point")
