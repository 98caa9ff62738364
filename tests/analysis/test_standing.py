"""The intervals of a comparison, and what they are taken to show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pyroset.analysis.comparison.plan import classes_to_leave_out
from pyroset.analysis.comparison.summary import paired_interval, standing, summarise
from pyroset.data.inputs import as_samples
from pyroset.predictive import bootstrap, metrics


def weights_of(count, first=0):
    return bootstrap.image_weights(as_samples(np.arange(first, first + count)[:, None] * np.ones(2)).identified())


WEIGHTS = weights_of(200)


def by_seed(values):
    return {seed: np.atleast_1d(x) for seed, x in enumerate(values)}


def test_on_endless_images_the_interval_is_student_s():
    first, second = np.random.default_rng(0).normal(size=(2, 4))
    expected = stats.ttest_rel(first, second).confidence_interval()
    np.testing.assert_allclose(paired_interval(by_seed(first), by_seed(second), 10**12), expected)
    assert paired_interval(by_seed(first[:1]), by_seed(second), 100) is None


def test_methods_that_agree_on_every_image_still_get_an_interval():
    perfect = by_seed([np.ones(200) @ WEIGHTS] * 3)
    assert paired_interval(perfect, perfect, 200) == pytest.approx([-0.015, 0.015])


def test_the_interval_covers_the_test_images_where_seeds_alone_would_not():
    """Two methods of equal accuracy, each the same on every seed."""
    random, covered, by_seeds_alone = np.random.default_rng(0), [], []
    for _ in range(300):
        first, second = (by_seed([(random.random(200) < 0.7) @ WEIGHTS] * 3) for _ in range(2))
        bare = [{seed: x[:1] for seed, x in row.items()} for row in (first, second)]
        for found, rows in ((covered, (first, second)), (by_seeds_alone, bare)):
            low, high = paired_interval(*rows, 200)
            found.append(low <= 0 <= high)
    assert 0.91 < np.mean(covered) < 0.99
    assert np.mean(by_seeds_alone) < 0.5


def test_an_image_has_the_same_weights_in_any_set_and_so_has_its_group():
    mine, shifted = WEIGHTS[100:], weights_of(200, first=100)[:100]
    np.testing.assert_allclose(mine / mine[0], shifted / shifted[0])
    grouped = bootstrap.image_weights(as_samples(np.eye(3)).identified().in_groups(["a", "a", ""]))
    assert (grouped[0] == grouped[1]).all()
    assert (grouped[0, 1:] != grouped[2, 1:]).all()


@given(seed=st.integers(0, 999), sizes=st.tuples(st.sampled_from([1, 20, 47]), st.sampled_from([1, 20, 33])))
def test_even_weights_give_the_plain_measures_and_others_those_of_repeated_images(seed, sizes):
    random = np.random.default_rng(seed)
    known, unknown = (
        random.integers(0, 12, n) + shift for n, shift in zip(sizes, (0.0, 3.0), strict=True)
    )  # with ties
    probs, truth = random.dirichlet([0.4] * 3, sizes[0]), random.integers(0, 3, sizes[0])
    counts = [np.c_[np.ones(n, int), random.integers(1, 4, n)] for n in sizes]
    weights, correct = [x / x.sum(0) for x in counts], probs.argmax(1) == truth
    found = bootstrap.separation(bootstrap.Scores(known, weights[0]), correct, bootstrap.Scores(unknown, weights[1]))
    found |= bootstrap.probability_scores(probs, truth, weights[0])
    for column in (0, 1):
        a, b = (np.repeat(np.arange(len(x)), x[:, column]) for x in counts)
        expected = metrics.separation(known[a], correct[a], unknown[b]) | metrics.probability_scores(probs[a], truth[a])
        assert {key: x[column] for key, x in found.items()} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("known", "unknown", "share", "expected"),
    [
        (range(100), [93.5, 94, 94.5, 200], 0.05, 0.5),
        (range(100), [89, 89.5, 94.5, 200], 0.1, 0.75),
        (range(10), [8.5, 9.5], 0.05, 0.5),
        ([0] * 100, [0] * 4, 0.05, 0),
        ([0] * 90 + [1] * 10, [1, 1, 1, 2], 0.05, 0.25),
    ],
    ids=["5%", "10%", "too few to give one up", "all tie", "the highest tie"],
)
def test_caught_gives_up_no_more_knowns_than_the_share_and_ties_do_not_help(known, unknown, share, expected):
    known, unknown = (bootstrap.Scores(np.array(x, float), weights_of(len(x))) for x in (known, unknown))
    found = bootstrap.caught(known, unknown, share)
    assert found[0] == pytest.approx(expected)
    assert found[1:].std() > 0.05 or not expected


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ([-0.009, 0.002], "tie"),
        ([-0.009, -0.002], "tie"),
        ([-0.3, -0.002], "worse"),
        ([-0.9, 0.002], "inconclusive"),
        (None, "untested"),
    ],
)
def test_a_tie_needs_the_interval_inside_the_margin(interval, expected):
    assert standing(interval, 0.01) == expected


def summary_of(key, values):
    rows = {
        seed: [
            {"name": name, "kind": "alone" if "alone" in name else "guide", "values": {key: x[seed]}, "unknown": {}}
            for name, x in values.items()
            if x[seed:]
        ]
        for seed in range(3)
    }
    return {row["name"]: row["values"][key] for row in summarise(rows, [], {"test": 5000}, 0.01)}


def test_pairing_tells_a_small_steady_gap_from_a_large_noisy_one():
    values = {"best": [0.9, 0.6, 0.6], "steady": [0.87, 0.571, 0.569], "noisy": [0.05, 0.7, 0.02], "once": [1.0]}
    found = summary_of("closed_set_accuracy", values)
    assert [x["standing"] for x in found.values()] == ["best", "worse", "inconclusive", "untested"]


def test_what_a_row_wins_by_saying_unknown_more_or_less_often_is_not_ranked():
    values = {"map": [0.5] * 3, "dropout": [0.4] * 3, "map alone": [0.1] * 3}
    for key in ("rejected", "accuracy", "nll", "brier", "ece"):
        assert all(set(x) == {"mean", "std", "values"} for x in summary_of(key, values).values())
    assert {x["best"] for x in summary_of("closed_set_nll", values).values()} == {"map alone"}


def test_successive_seeds_leave_out_other_classes():
    left_out = [classes_to_leave_out(list("abcdefgh"), seed) for seed in range(4)]
    assert sorted(name for names in left_out for name in names) == list("abcdefgh")
