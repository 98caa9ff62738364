from dataclasses import replace

import numpy as np
from scipy.stats import entropy
from sklearn.metrics import confusion_matrix

from pyroset.report import paper_figures, quality_figures, training_figures
from tests.report.saved import results

CLASSES = ["cat", "dog", "cow"]
KNOWN, UNKNOWN = results(CLASSES, np.arange(300) % 3, -2), results(CLASSES, np.full(200, -1), 0)


def test_fig_2_counts_the_misses_of_each_class():
    axes = paper_figures.missed_classes(UNKNOWN, CLASSES).axes[0]
    bars = {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert bars == {name: (UNKNOWN.prediction.label == name).sum() for name in CLASSES}


def test_fig_3_shows_the_image_of_the_most_confident_miss_first():
    prediction, kept = UNKNOWN.prediction, np.flatnonzero(UNKNOWN.prediction.class_index >= 0)
    sparse = replace(UNKNOWN, example_indices=kept, example_pixels=UNKNOWN.example_pixels[kept])
    first = paper_figures.worst_misses(sparse, CLASSES).axes[0].images[0].get_array()
    assert (first == UNKNOWN.example_pixels[kept[prediction.confidence[kept].argmax()]]).all()


def test_fig_4_has_the_populations_of_the_papers_caption():
    drawn, point = UNKNOWN.prediction, UNKNOWN.point
    missed = paper_figures.missed_entropies(UNKNOWN, ("with", "without"))
    np.testing.assert_allclose(missed["with"], entropy(drawn.probs[drawn.label != "unknown"], axis=1))
    np.testing.assert_allclose(missed["without"], entropy(point.probs[point.label != "unknown"], axis=1))
    both, alone = paper_figures.caught_entropies(UNKNOWN).values()
    np.testing.assert_allclose(both, entropy(drawn.probs[drawn.label == "unknown"], axis=1))
    np.testing.assert_allclose(alone, entropy(drawn.known_probs[drawn.label == "unknown"], axis=1))
    right, wrong, rejected = map(len, paper_figures.known_entropies(KNOWN).values())
    given = KNOWN.prediction.class_index
    assert (right, rejected, right + wrong + rejected) == ((given == KNOWN.truth).sum(), (given < 0).sum(), 300)


def test_the_confusion_matrix_is_scikit_learns_with_unknown_last():
    truth, given = (
        np.concatenate(x) for x in zip(*((y.truth, y.prediction.class_index) for y in (KNOWN, UNKNOWN)), strict=True)
    )
    expected = confusion_matrix(truth, given, labels=[0, 1, 2, -1])
    np.testing.assert_array_equal(quality_figures.confusion_counts(KNOWN, [UNKNOWN]), expected)


def test_ranks_are_pooled_over_chains():
    interleaved, apart = np.arange(40).reshape(20, 2).T, np.arange(40).reshape(2, 20)
    assert training_figures.rank_counts(interleaved).tolist() == [[2] * 10] * 2
    assert training_figures.rank_counts(apart).tolist() == [[4] * 5 + [0] * 5, [0] * 5 + [4] * 5]
