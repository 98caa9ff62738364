"""Small problems, and ways between frozen draws and the Pyro model."""

from dataclasses import fields

import pyro
import torch

from pyroset.guides.head import NetworkHead, sites
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import HeadTask
from tests.synthetic import blobs

_QUICK = {"prior_scale": 2.0, "epochs": 1, "min_steps": 30, "batch_size": 64, "learning_rate": 0.05}
_QUICK |= {"chains": 2, "warmup": 5, "samples": 6, "thin": 2, "members": 2, "snapshots": 5}


def quick(guide_type, **changes):
    known = {field.name for field in fields(guide_type)}
    return guide_type(**{key: value for key, value in _QUICK.items() if key in known} | changes)


def task(classes=3, count=90, hidden=(8,)):
    features, labels = blobs(count, classes=classes)
    return HeadTask(
        torch.from_numpy(features),
        torch.from_numpy(labels),
        NetworkHead((features.shape[1], *hidden, classes), input_dropout=0.5),
    )


def fitted(guide, classes=3, draws=8, seed=0):
    return fit_head(guide, task(classes), draws, seed)


def random_weights(head, dtype=torch.float32):
    return [
        (torch.randn(shape, dtype=dtype) / shape[0] ** 0.5, torch.randn(shape[1], dtype=dtype)) for shape in head.shapes
    ]


def model_logits(head, weights, features):
    return pyro.poutine.condition(head, data=sites(weights))(features)


def z_scores(samples, expected):
    """How many standard errors the mean over the leading axis lies from `expected`."""
    return ((samples.mean(0) - expected) / (samples.std(0) / len(samples) ** 0.5)).abs()
