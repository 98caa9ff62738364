"""What the robust recipe's class head is, and what it is trained on."""

import torch

from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.guides.head import NetworkHead
from pyroset.model.neck import Neck
from pyroset.model.view_weights import MAX_IMAGES, choose_feature_weights
from pyroset.training.recipes.base import HeadTask
from pyroset.training.recipes.examples import COPY, ORIGINAL, Examples

_MAX_CLASS_HEAD, _MAX_CLASSES_ALL_DRAWN = 55_000, 200
_REDUNDANT_WIDTH = 256  # from here, half the features can be dropped


@torch.no_grad()
def class_head_task(
    neck: Neck, examples: Examples, tuning: Samples, classes: list[str], *, heteroscedastic: bool
) -> HeadTask:
    """It also gives the `neck` its feature weights, if it needs them.

    There are at most two examples an image, so that copies do not narrow the class head's posterior much.
    """
    known, features = examples[(examples.targets < len(classes)).cpu()], examples.train_set.features
    originals, encoder = known[known.kinds == ORIGINAL], features.encoder
    n_copies = min(len(originals), max(0, _MAX_CLASS_HEAD - len(originals)))
    if neck.embedder is None:
        sample = originals[torch.randperm(len(originals))[:MAX_IMAGES]]
        neck.feature_weights = choose_feature_weights(
            neck.scaler(sample.features), sample.targets, list(encoder.views.values())
        )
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
    )
    return HeadTask(inputs, labels, head)
