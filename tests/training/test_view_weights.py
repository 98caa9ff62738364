import pytest
import torch
import torch.nn.functional as F

from pyroset.model import view_weights
from pyroset.model.view_weights import choose_shares, feature_weights
from tests.synthetic import blobs

TELLING, LABELS = map(torch.from_numpy, blobs(60))
NOISE = TELLING.std() * torch.randn(60, 6, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("is_first_telling", [True, False])
def test_the_view_that_tells_the_classes_apart_weighs_more_and_the_variance_stays(is_first_telling):
    features = torch.cat([TELLING, NOISE] if is_first_telling else [NOISE, TELLING], 1)
    factors = feature_weights(features, choose_shares(features, LABELS, [6, 6]), [6, 6])
    assert (factors[0] > 1 > factors[-1]) if is_first_telling else (factors[0] < 1 < factors[-1])
    torch.testing.assert_close((features * factors).var(0).sum(), features.var(0).sum())


def test_a_single_view_is_left_as_it_is():
    assert feature_weights(TELLING, choose_shares(TELLING, LABELS, [6]), [6]).tolist() == [1] * 6


def test_the_closed_form_is_that_of_leaving_each_image_out():
    distances, targets = torch.cdist(TELLING, TELLING).double().square(), F.one_hot(LABELS).double()
    kernel, error = (-distances / distances.mean()).exp() + view_weights._RIDGE * torch.eye(60), 0
    for image in range(60):
        rest = torch.arange(60) != image
        predicted = kernel[image, rest] @ torch.linalg.solve(kernel[rest][:, rest], targets[rest])
        error += (targets[image] - predicted).square().sum().item()
    assert view_weights._leave_one_out_error(distances, LABELS) == pytest.approx(error)
