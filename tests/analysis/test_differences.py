import numpy as np
import pytest
import torch

from pyroset.analysis.differences import in_what_ways, where_it_is_odd
from pyroset.encoders.colour import Colour
from pyroset.encoders.scaler import Scaler
from pyroset.model.neck import Neck
from pyroset.model.scores.features import Space
from pyroset.model.scores.mahalanobis import Mahalanobis
from pyroset.model.scores.standardisation import Standardisation

YELLOW, GREEN, BLUE = (240, 220, 30), (60, 200, 40), (30, 60, 230)
VIEWS = {"class token": 16, "block 3 spread": 16, "colour": Colour.width}


def features(colour, count, shape=0.0, texture=0.0):
    """`shape` and `texture` move those views."""
    pixels = torch.tensor(colour) + 8 * torch.randn(count, 1, 1, 3) + 8 * torch.randn(count, 8, 8, 3)
    views = (torch.eye(16)[0] + x * torch.eye(16)[1] + 0.02 * torch.randn(count, 16) for x in (shape, texture))
    return torch.cat([*views, Colour()(pixels.clamp(0, 255))], 1)


def test_a_difference_is_from_the_given_class_and_is_named():
    torch.manual_seed(0)
    known, labels = torch.cat([features(YELLOW, 100), features(GREEN, 100)]), torch.arange(200) // 100
    neck = Neck(Scaler.fit(known, share_unit=True), VIEWS)
    for number, (view, points) in enumerate(neck.points_by_view(known, neck.scaled(known), None)):
        neck.spaces.append(Space.fit(points, labels, points[:0], points[:0], are_directions=True))
        neck.add(view, Mahalanobis(), number)
    neck.score_centre, neck.score_scale = Standardisation.of(neck.raw_scores(known))
    odd = [features(GREEN, 1), features(BLUE, 1), features(YELLOW, 1, shape=1), features(YELLOW, 1, texture=1)]
    assert [x[0] for x in in_what_ways(neck, torch.cat(odd), np.array([0, 1, 0, 0]))] == [
        "its colours (more green, less yellow)",
        "its colours (more blue, less green)",
        "its shape or pattern",
        "its texture",
    ]
    assert np.mean([bool(x) for x in in_what_ways(neck, known, labels.numpy())]) < 0.5


@pytest.mark.parametrize(
    ("place", "peak", "words"),
    [
        ((0, 8), 1.1, "at the top right"),
        ((5, 0), 3, "at the bottom left"),
        ((3, 4), 3, "at the centre"),
        ((3, 4), 0.99, "No one place"),
        (np.s_[:4], 1.1, "Much of it"),
    ],
)
def test_the_odd_place_is_put_in_words(place, peak, words):
    heat = np.zeros((6, 9))
    heat[place] = peak
    assert words in where_it_is_odd(heat)
