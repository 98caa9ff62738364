import numpy as np
import pytest
import torch
from pytorch_ood.metrics import OODMetrics, oscr_score
from sklearn.metrics import brier_score_loss, log_loss

from pyroset.predictive import metrics
from tests.predictive.test_decision import predict


@pytest.mark.parametrize("digits", [0, 1, 6], ids=["many ties", "some ties", "no ties"])
@pytest.mark.parametrize("sizes", [(200, 100), (137, 61)])
def test_separation_agrees_with_pytorch_ood(digits, sizes):
    random = np.random.default_rng(0)
    known, unknown = random.normal(0, 1, sizes[0]).round(digits), random.normal(2, 2, sizes[1]).round(digits)
    correct = random.random(len(known)) < 0.9 - 0.3 * (known > 1)
    scores, labels = torch.tensor(np.r_[known, unknown]), torch.tensor(np.repeat([0, -1], sizes))
    theirs = OODMetrics().update(scores, labels).compute()
    mirrored = OODMetrics().update(-scores, -1 - labels).compute()
    oscr = oscr_score(scores, torch.tensor(np.r_[~correct, np.zeros(len(unknown))]).long(), labels)
    assert metrics.separation(known, correct, unknown) == pytest.approx(
        {
            "caught_at_5": 1 - mirrored["FPR95TPR"],
            "auroc": theirs["AUROC"],
            "fpr95_knowns_rejected": theirs["FPR95TPR"],
            "fpr95_unknowns_accepted": mirrored["FPR95TPR"],
            "oscr": oscr,
        },
        abs=1e-6,
    )
    assert abs(theirs["FPR95TPR"] - mirrored["FPR95TPR"]) > 0.05  # so that swapping the two would be seen


def test_a_perfect_score_and_a_constant_one():
    correct = np.array([True, True, True, False])
    assert list(metrics.separation(np.zeros(4), correct, np.ones(3)).values()) == [1, 1, 0, 0, 0.75]
    assert list(metrics.separation(np.zeros(4), correct, np.zeros(3)).values()) == [0, 0.5, 1, 1, 0.375]


def test_probability_scores_agree_with_scikit_learn_and_a_loop_over_bins():
    random = np.random.default_rng(0)
    probs, truth = random.dirichlet([0.4] * 4, 500), random.integers(4, size=500)
    truth[:250] = probs[:250].argmax(1)
    confidence, right, ece = probs.max(1), probs.argmax(1) == truth, 0
    for low in range(15):
        inside = (low / 15 <= confidence) & (confidence < (low + 1) / 15)
        ece += abs(confidence[inside].sum() - right[inside].sum()) / 500
    brier = sum(brier_score_loss(truth == k, probs[:, k]) for k in range(4))
    expected = {"nll": log_loss(truth, probs), "brier": brier, "ece": ece}
    assert metrics.probability_scores(probs, truth) == pytest.approx(expected)


def test_certainty_falls_in_the_last_bin_and_a_certain_mistake_stays_finite():
    probs, truth = np.array([[1.0, 0.0], [0.95, 0.05]]), np.array([1, 0])
    assert metrics.reliability(probs, truth)[0].tolist() == [2]
    assert 100 < metrics.probability_scores(probs, truth)["nll"] < np.inf


def prediction(best, unknown):
    unknown = np.array(unknown)
    return predict(5 * np.eye(2)[None, best], np.log(np.stack([1 - unknown, unknown], 1))[None])


def test_a_rejected_known_image_is_an_error_except_in_closed_set_accuracy():
    known, truth = prediction([0, 1, 1, 0], [0.1, 0.1, 0.8, 0.1]), np.array([0, 1, 1, 1])
    result = metrics.evaluate(known, truth, dict.fromkeys("xy", prediction([0, 0], [0.9, 0.2])), ("y",))
    assert [result["known"][key] for key in ("accuracy", "closed_set_accuracy", "rejected")] == [0.5, 0.75, 0.25]
    x, y = result["unknown"].values()
    assert (x["rejected"], x["auroc"], x["seen_in_training"], y["seen_in_training"]) == (0.5, 7 / 8, False, True)
    assert x["nll"] == pytest.approx(-np.log([0.9, 0.2]).mean())


def test_without_known_images_only_what_needs_none_is_measured():
    other = prediction([0, 0], [0.9, 0.2])
    result = metrics.evaluate(other, np.zeros(0, int), {"x": other})
    assert result["known"] is None
    assert result["unknown"]["x"]["rejected"] == 0.5
    assert not {"caught_at_5", "auroc"} & set(result["unknown"]["x"])
    assert list(metrics.headline(result)["x"].values()) == [None, None, None, 0.5]


@pytest.mark.parametrize(("n_known", "caught"), [(19, 0.5), (20, 1)])
def test_the_key_says_when_no_known_image_is_given_up(n_known, caught):
    found = metrics.separation(np.arange(n_known), np.ones(n_known, bool), n_known - np.array([0, 1.5]))
    assert found["caught_at_5"] == caught
    assert ("above them all" in metrics.headline_key(n_known)) == (caught < 1)
