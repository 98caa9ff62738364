from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from pyroset import Prediction
from pyroset.predictive.calibration import VERDICTS, Calibration
from pyroset.predictive.decision import decide
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.posterior import Dense, Posterior

CALIBRATION_SCORES = torch.linspace(-9, -3, 99, dtype=torch.float64)


class Lookup(Dense):
    """Reads each image's logits from a table, by the image's number."""

    def forward(self, hidden):
        return self.weight[:, hidden[0, :, 0]]


def with_logits(logits, kind="independent", chains=1):
    """A posterior and inputs whose logits are these, [T, N, K]."""
    table = torch.as_tensor(np.asarray(logits), dtype=torch.float32)
    return Posterior([Lookup(weight=table, bias=table[:, 0])], kind, chains), torch.arange(table.shape[1])[:, None]


def marginal(logits, *arguments):
    return marginalise(*with_logits(logits, *arguments)).in_float64()


def predict(class_logits, set_logits, rate=None):
    classes = list("abcd"[: np.shape(class_logits)[2]])
    return Prediction.of(
        decide(marginal(class_logits), marginal(set_logits), Calibration(CALIBRATION_SCORES, rate)), classes
    )


@pytest.mark.parametrize("classes", [1, 4])
def test_eq_4_eq_5_and_mutual_information_match_a_loop_over_all_pairs_of_draws(classes):
    random = np.random.default_rng(0)
    class_logits, set_logits = 2 * random.normal(size=(7, 30, classes)), 2 * random.normal(size=(5, 30, 2))
    prediction = predict(class_logits, set_logits)
    for image in range(30):
        c, s = softmax(class_logits[:, image], 1), softmax(set_logits[:, image], 1)
        pairs = np.array([[*(in_set * known), unknown] for known, (in_set, unknown) in product(c, s)])
        mean = pairs.mean(0)
        np.testing.assert_allclose(prediction.probs[image], mean, atol=1e-6)
        np.testing.assert_allclose(prediction.known_probs[image], c.mean(0), atol=1e-6)
        assert prediction.entropy[image] == pytest.approx(entropy(mean), abs=1e-5)
        information = entropy(mean) - entropy(pairs, axis=1).mean()
        assert prediction.mutual_information[image] == pytest.approx(information, abs=1e-5)
        assert prediction.unknown_score[image] == pytest.approx(np.log(mean[-1] / (1 - mean[-1])), abs=1e-5)
        assert prediction.label[image] == [*"abcd"[:classes], "unknown"][mean.argmax()]
        assert prediction.confidence[image] == pytest.approx(mean.max(), abs=1e-6)

        # The two-way analysis of variance of the table of pairs: rows, columns and their interaction.
        table = pairs[:, mean.argmax()].reshape(7, 5)
        rows, columns = table.mean(1), table.mean(0)
        interaction = np.square(table - rows[:, None] - columns + table.mean()).sum() / (6 * 4)
        variance = rows.var(ddof=1) / 7 + columns.var(ddof=1) / 5 + interaction / 35
        assert prediction.mc_error[image] == pytest.approx(np.sqrt(variance), abs=1e-5)
    assert 0 < (prediction.class_index < 0).sum() < 30


def test_mc_error_is_the_spread_of_confidence_over_redrawn_draws():
    random = np.random.default_rng(0)  # each of the 2,000 images is one image with other draws
    prediction = predict(random.normal([2, 0, 0], 1, (50, 2000, 3)), random.normal([2, 0], 1, (50, 2000, 2)))
    spread = prediction.confidence.std()
    assert np.sqrt(np.square(prediction.mc_error).mean()) == pytest.approx(spread, rel=0.06)


def test_chains_that_disagree_count_as_one_draw_each():
    best = np.repeat([0.6, 0.9], 50)
    logits = np.log(np.stack([best, 1 - best], 1))[:, None]
    assert marginal(logits, "chains", 2).mc_error.item() == pytest.approx(0.15, abs=1e-5)
    assert marginal(logits).mc_error.item() == pytest.approx(0.15 / 99**0.5, abs=1e-5)


def test_one_network_has_no_error_and_no_mutual_information():
    random = np.random.default_rng(0)
    prediction = predict(random.normal(size=(1, 20, 3)), random.normal(size=(1, 20, 2)))
    assert not prediction.mc_error.any()
    assert not prediction.mutual_information.any()
    assert prediction.entropy.min() > 0


def test_saturated_probabilities_keep_their_order_and_stay_finite():
    scores = np.array([-900.0, -200, -30, 30, 200, 900])
    prediction = predict(np.tile([500.0, -500], (2, 6, 1)), np.tile(np.stack([0 * scores, scores], 1), (2, 1, 1)))
    np.testing.assert_allclose(prediction.unknown_score, scores, rtol=1e-5)
    assert np.isfinite([prediction.entropy, prediction.mutual_information, prediction.mc_error]).all()


def at(unknown, known, rate=None):
    return predict(np.log([[known]]), np.log([[[1 - unknown, unknown]]]), rate)


@pytest.mark.parametrize(
    ("unknown", "known", "verdict", "label"),
    [
        (0.51, [0.98, 0.01, 0.01], "unknown", "unknown"),
        (0.49, [0.40, 0.30, 0.30], "unfamiliar", "unknown"),
        (0.30, [0.40, 0.30, 0.30], "unfamiliar", "unknown"),
        (0.49, [0.01, 0.98, 0.01], "doubtful", "b"),
        (0.21, [0.30, 0.30, 0.40], "doubtful", "c"),
        (0.19, [0.79, 0.20, 0.01], "ambiguous", "a"),
        (0.19, [0.81, 0.18, 0.01], "confident", "a"),
    ],
)
def test_the_five_verdicts_under_the_argmax(unknown, known, verdict, label):
    prediction = at(unknown, known)
    assert (prediction.verdict[0], prediction.label[0]) == (verdict, label)


def test_a_reject_rate_changes_labels_and_verdicts_and_nothing_else():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(3, 300, 3)), random.normal(size=(3, 300, 2)) + random.normal([5, 0], 3, (300, 2))
    plain, rated = predict(*logits), predict(*logits, 0.05)
    for field in ("probs", "known_probs", "unknown_score", "p_value", "entropy", "mutual_information"):
        np.testing.assert_array_equal(getattr(plain, field), getattr(rated, field))
    assert (plain.label != rated.label).any()
    np.testing.assert_array_equal(rated.class_index, np.where(rated.p_value <= 0.05, -1, rated.known_probs.argmax(1)))
    for prediction in (plain, rated):
        np.testing.assert_array_equal(np.isin(prediction.verdict, VERDICTS[:2]), prediction.label == "unknown")
