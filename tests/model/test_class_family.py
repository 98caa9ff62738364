"""The class family's closed form, against the same model in Pyro and against the relative Mahalanobis distance."""

import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine

from pyroset.base.torch_state import seeded
from pyroset.model.scores.class_family import ClassFamily, predictive
from pyroset.model.scores.features import Features

COUNTS, SPREADS, COMMON = torch.tensor([1, 2, 5]), torch.tensor([0.8, 1.5, 1.0]), torch.tensor(1.1)


def test_the_log_odds_are_those_of_the_model_in_pyro():
    """Its evidence for one more image of each class, or of a new one, by summing over a fine grid of class means."""
    labels, grid = torch.arange(3).repeat_interleave(COUNTS), torch.linspace(-12, 12, 301)
    with seeded(0):
        images, new = torch.tensor([[-2.0, 1], [0, -2], [3, 1]])[labels] + torch.randn(8, 2), 2 * torch.randn(5, 2)
    means = torch.stack([images[labels == k].mean(0) for k in range(3)])

    def one_class(seen, spread):
        mean = pyro.sample("mean", dist.Normal(torch.zeros(2), means.square().mean(0).sqrt()).to_event(1))
        with pyro.plate("images", len(seen)):
            pyro.sample("image", dist.Normal(mean, spread.sqrt()).to_event(1), obs=seen)

    def log_evidence(seen, spread):
        on_grid = poutine.condition(one_class, {"mean": torch.cartesian_prod(grid, grid)[:, None]})
        (trace := poutine.trace(on_grid).get_trace(seen, spread)).compute_log_prob()
        joint = sum(trace.nodes[site]["log_prob"].sum(1) for site in ("mean", "image"))
        return joint.logsumexp(0) + 2 * (grid[1] - grid[0]).log()

    def log_odds(image):
        classes = [(images[labels == k], SPREADS[k]) for k in range(3)]
        known = [log_evidence(torch.cat([x, image]), spread) - log_evidence(x, spread) for x, spread in classes]
        return log_evidence(image, COMMON) - torch.stack(known).logsumexp(0) + math.log(3)

    tensors = predictive(means, COUNTS[:, None], SPREADS[:, None], COMMON)
    score = ClassFamily(centre=torch.zeros(2), axes=torch.eye(2), **tensors)
    expected = torch.stack([log_odds(x) for x in new.split(1)])
    torch.testing.assert_close(score(Features(new)), expected, atol=1e-3, rtol=0)


def test_with_many_images_it_is_half_the_relative_mahalanobis_distance(monkeypatch):
    monkeypatch.setattr("pyroset.model.scores.class_family._SHRINKAGE", 0)
    monkeypatch.setattr("pyroset.model.scores.class_family._PRIOR_IMAGES", 1e9)
    with seeded(0):
        labels, mixing, centres = torch.arange(20_000) % 4, torch.randn(7, 7) + 3 * torch.eye(7), 4 * torch.randn(4, 7)
        points = (centres[labels] + torch.randn(20_000, 7)) @ mixing
        new = (centres[labels[:40]] + 1.2 * torch.randn(40, 7)) @ mixing
    means = torch.stack([points[labels == k].mean(0) for k in range(4)])

    def squared(offsets, about):
        return (offsets @ about.T.cov().inverse() * offsets).sum(-1)

    nearest = squared(new[:, None] - means, points - means[labels]).amin(1)
    differences = (
        ClassFamily.fit(Features(points), labels)(Features(new)) - (nearest - squared(new - points.mean(0), points)) / 2
    )
    assert differences.std() < 0.1 < 3 < nearest.std()


def test_a_class_of_one_image_is_wider_and_one_class_has_no_family():
    with seeded(0):
        labels = torch.tensor([0] * 50 + [1] * 50 + [2])
        points = 8 * torch.eye(5)[labels] + torch.randn(101, 5)
    variances = ClassFamily.fit(Features(points), labels).variances
    assert (variances[2] / variances[0]).tolist() == pytest.approx([1.9, 1.9], abs=0.25)
    assert ClassFamily.fit(Features(points[:50]), labels[:50]) is None
