"""What `auto` stands for on photos: the cheaper network, unless a trial on the training images favours the other."""

import numpy as np
import torch.nn.functional as F

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.groups import in_turns
from pyroset.data.samples import Samples
from pyroset.encoders import catalogue
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hub import why_unavailable
from pyroset.encoders.scaler import Scaler
from pyroset.predictive.metrics import auroc

_GOOD_ENOUGH, _MARGIN = 0.95, 0.01  # of AUROC: what needs no trial, and within which the cheaper is about as good
_MIN_CLASSES, _MIN_PER_CLASS, _PER_CLASS = 3, 3, 7
_MIN_TRIED, _SHARE_TRIED, _MAX_TRIED, _MAX_JUDGED = 80, 0.08, 400, 1000  # images


def choose_encoder(cheap: FeatureStore, train: Samples, size: int | None, for_flaws: bool) -> tuple[FeatureStore, str]:
    """The chosen one's store, which holds the trial's features, and the reason in words."""
    images = _sample(train, _MAX_JUDGED)
    if len(set(images.labels)) < _MIN_CLASSES:
        return cheap, "auto chose DINOv2 with no trial, which needs three classes of three images or more"
    if (best := max(_left_out_aurocs(cheap, images))) >= _GOOD_ENOUGH:
        return cheap, f"auto chose DINOv2, the cheapest: it tells left-out classes apart with an AUROC of {best:.1%}"
    images = _sample(train, int(np.clip(_SHARE_TRIED * len(train), _MIN_TRIED, _MAX_TRIED)))
    note(f"DINOv2 confuses some of these classes, so SigLIP is tried on {len(images)} images")
    try:
        network = catalogue.fetch_joined(catalogue.SIGLIP, TypicalShape.of(train), size, for_flaws)
    except PyrosetError as error:
        warn(f"SigLIP may do better, but was not tried: {why_unavailable(error.__cause__ or error)}")
        return cheap, "auto chose DINOv2, since SigLIP could not be had"
    costly = FeatureStore(network.to(cheap.encoder.device).requires_grad_(False))
    before, after = (_left_out_aurocs(store, images)[0] for store in (cheap, costly))
    figures = f"left-out classes have an AUROC of {before:.1%} with DINOv2 and {after:.1%} with SigLIP, in the trial"
    if after > before + _MARGIN:
        return costly, f"auto chose SigLIP, which costs three times as much: {figures}"
    return cheap, f"auto chose DINOv2, the cheapest: {figures}"


def _sample(train: Samples, count: int) -> Samples:
    """Of some classes, taken at random, that lie in several groups. Groups take turns, so near-copies come last."""
    train = train[train.random_order]
    train = train[in_turns(train.group_ids)]
    classes = [
        name
        for name in dict.fromkeys(train.labels.tolist())
        if len(groups := train.group_ids[train.labels == name]) >= _MIN_PER_CLASS and len(set(groups)) > 1
    ]
    train = train[np.isin(train.labels, classes[: count // _PER_CLASS])]
    return train[in_turns(train.labels)[:count]]


def _left_out_aurocs(store: FeatureStore, images: Samples) -> list[float]:
    """For all views together, and then for each.

    The score is the angle to the nearest image: of another group for a known image, and of another class too for an
    unknown one. So every image serves as both, and two networks can be compared on few.
    """
    features, encoder = store.for_training(images), store.encoder
    points = Scaler.fit(features, share_unit=False).favouring(next(iter(encoder.views.values())))(features)
    is_of_group, is_of_class = (x[:, None] == x for x in (images.group_ids, images.labels))
    found = []
    for view in map(F.normalize, (points, *encoder.split_views(points).values())):
        distances = np.where(is_of_group, 2, 1 - (view @ view.T).cpu().numpy())
        found.append(auroc(distances.min(1), np.where(is_of_class, 2, distances).min(1)))
    return found
