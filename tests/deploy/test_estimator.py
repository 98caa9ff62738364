import inspect

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pyroset
from pyroset.deploy.estimator import OpenSetEstimator
from tests.data.folders import save_images
from tests.synthetic import bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet")
QUICK = {"guide": "map", "draws": 2, "options": {"guide.min_steps": 30, "guide.learning_rate": 0.01}}
FAR = np.full((2, 6), 40.0)
EXCEPTIONS = {
    "check_classifiers_train": "it wants the argmax of predict_proba for every row, and a rejected one gets -1",
    "check_classifiers_classes": "labels of -1 and 1 are refused until unknown_label says which is meant",
    "check_methods_subset_invariance": "the networks work in float32, and it allows a difference of 1e-7",
    "check_fit2d_1feature": "one of its classes has 3 rows, and a class needs 5",
}


@parametrize_with_checks([OpenSetEstimator(**QUICK)], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_what_the_exceptions_leave_unchecked():
    X, y = blobs(150)
    estimator = OpenSetEstimator(reject_rate=0.2, **QUICK).fit(X[:100], y[:100])
    accepted = (predicted := estimator.predict(X)) != -1
    assert 0 < accepted.mean() < 1
    assert np.array_equal(predicted[accepted], estimator.predict_proba(X).argmax(1)[accepted])
    for method in (estimator.predict_proba, estimator.score_samples):
        np.testing.assert_allclose(np.concatenate([method(row[None]) for row in X[:20]]), method(X[:20]), atol=1e-4)
    assert OpenSetEstimator(**QUICK).fit(X[:, :1], y).n_features_in_ == 1


def test_it_takes_what_fit_takes():
    theirs = {name: x.default for name, x in inspect.signature(pyroset.fit).parameters.items()}
    assert OpenSetEstimator().get_params() == {"unknown_label": "auto"} | {
        name: default for name, default in theirs.items() if name not in ("images", "labels", "groups", "boxes")
    }


@pytest.mark.parametrize(
    ("names", "unknown_label", "unknown", "kind"),
    [
        (np.array([10, 2, 7]), "auto", -1, "i"),
        (np.array([200, 2, 7], np.uint8), "auto", -1, "i"),
        (np.array([10.0, 2.0, 7.0]), 99, 99, "f"),
        (np.array(["b10", "b9", "a"]), "auto", "unknown", "U"),
        (np.array([10, 2, 7]), "other", "other", "O"),
        (np.array(["x", "y", "z"], object), None, None, "O"),
    ],
)
def test_labels_come_back_in_the_callers_type(names, unknown_label, unknown, kind):
    X, y = blobs(150)
    estimator = OpenSetEstimator(unknown_label=unknown_label, **QUICK).fit(X, names[y])
    predicted = estimator.predict(np.concatenate([X, FAR]))
    assert (predicted.dtype.kind, predicted[-1], estimator.classes_.dtype) == (kind, unknown, names.dtype)
    assert (predicted[:-2] == names[y]).mean() > 0.95
    assert (estimator.classes_[estimator.predict_proba(X).argmax(1)] == names[y]).mean() > 0.95
    assert estimator.score_samples(FAR).max() < estimator.score_samples(X).min()
    assert estimator.score(FAR, names[:2]) == 0
    assert estimator.score(FAR, [unknown, 55]) == 1


def test_nullable_integers_stay_integers():
    X, y = blobs(150)
    assert OpenSetEstimator(**QUICK).fit(X, pd.Series(y, dtype="Int64")).predict(X).dtype.kind == "i"


def test_the_unknown_label_marks_negatives_unless_it_may_be_a_class():
    X, y = blobs(200, classes=4)
    estimator = OpenSetEstimator(recipe="paper", **QUICK).fit(X, y - 1)
    assert estimator.classes_.tolist() == [0, 1, 2]
    assert estimator.score(X, y - 1) > 0.9
    with pytest.raises(ValueError, match="may be a class or mark negatives"):
        OpenSetEstimator(**QUICK).fit(X, np.where(y, 1, -1))
    assert OpenSetEstimator(unknown_label=0, **QUICK).fit(X, np.where(y, 1, -1)).classes_.tolist() == [-1, 1]
    with pytest.raises(pyroset.PyrosetError, match='a class is called "unknown"'):
        OpenSetEstimator(unknown_label="other", **QUICK).fit(X, np.where(y, "a", "Unknown"))


def test_pipelines_cross_validation_and_grid_search():
    X, y = blobs(240)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), OpenSetEstimator(**QUICK))
    assert cross_val_score(clone(pipeline), pd.DataFrame(X, columns=list("abcdef")), pd.Series(y), cv=2).min() > 0.9
    model = clone(pipeline[-1]).fit(table := pd.DataFrame(X, columns=list("abcdef")), y).model_
    assert (model.predict(table.iloc[:, ::-1]).class_index == y).mean() > 0.9
    search = GridSearchCV(pipeline, {"opensetestimator__reject_rate": [0.5, 0.02]}, cv=2).fit(X, y)
    assert search.best_params_ == {"opensetestimator__reject_rate": 0.02}
    assert search.predict(FAR).tolist() == [-1, -1]


@pytest.mark.parametrize(
    "y", [pd.Series(["a", None], dtype="string"), ["a", pd.NA], pd.Categorical([1, None]), ["a", None]]
)
def test_a_missing_label_is_refused_by_its_position(y):
    with pytest.raises(ValueError, match=r"no missing label.* label 1 is"):
        OpenSetEstimator(**QUICK).fit(FAR, y)


@pytest.mark.parametrize(
    ("names", "unknown_label", "jobs"),
    [(["a", "z", "b", "unknown"], "auto", 1), ([5, 0, 2, -1], "auto", 2), ([1, 2, 3, 4], 0, 1)],
)
def test_cross_val_predict_gives_what_fitting_each_fold_does(names, unknown_label, jobs):
    X, y = blobs(120, classes=4)
    y, estimator = np.array(names)[y], make_pipeline(OpenSetEstimator(unknown_label=unknown_label, **QUICK))
    folds, expected = StratifiedKFold(2 if jobs == 1 else 5), np.zeros((120, 4))
    for train, test in folds.split(X, y):
        fitted = clone(estimator).fit(X[train], y[train])
        expected[np.ix_(test, np.searchsorted(np.unique(y), fitted.classes_))] = fitted.predict_proba(X[test])
    with joblib.parallel_config("threading"):  # two jobs are given four folds, and another thread clones the fifth
        found = cross_val_predict(estimator, X, y, cv=folds, method="predict_proba", n_jobs=jobs)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: VotingClassifier([("ours", x)], voting="soft"),
        lambda x: StackingClassifier([("ours", x)], cv=2),
        lambda x: BaggingClassifier(x, 1, bootstrap=False, random_state=0),
    ],
)
def test_an_ensemble_keeps_negatives_as_negatives(wrap):
    X, y = blobs(120, classes=4)
    y = np.array(["a", "z", "b", "unknown"])[y]
    ensemble = wrap(OpenSetEstimator(**QUICK)).fit(X, y)
    assert ensemble.estimators_[0].model_.classes == ["a", "b", "z"]
    assert (ensemble.predict(X) == y)[y != "unknown"].mean() > 0.9


def test_a_hard_vote_can_reject_and_validation_keeps_its_labels():
    X, y = blobs(240, classes=4)
    y = np.array([3, 1, 2, -1])[y]
    estimator = OpenSetEstimator(validation=(X[120:], y[120:]), **QUICK)
    voting = VotingClassifier([("ours", estimator)]).fit(X[:120], y[:120])
    expected = clone(estimator).fit(X[:120], y[:120]).predict(X)
    assert voting.predict(X).tolist() == expected.tolist()
    assert set(expected) == {-1, 1, 2, 3}
    assert voting.estimators_[0].fit(X[:120], y[:120]).classes_.tolist() == [1, 2, 3]


def test_a_hard_vote_needs_a_label_to_reject_with():
    voting = VotingClassifier([("ours", OpenSetEstimator(**QUICK))]).fit(*blobs(90))
    with pytest.raises(ValueError, match="no label for a rejected image"):
        voting.predict(FAR)


def test_one_against_the_rest_is_no_renumbering():
    X, y = blobs(90)
    voting = VotingClassifier([("ours", OneVsRestClassifier(OpenSetEstimator(**QUICK)))]).fit(X, y - 1)
    assert [x.model_.classes for x in voting.estimators_[0].estimators_] == [["0", "1"]] * 3


def test_images_as_arrays_and_as_paths(tmp_path):
    images, labels = bars(90)
    paths = save_images(tmp_path, images)
    options = QUICK["options"] | {"encoder.epochs": 8}
    estimator = OpenSetEstimator(**QUICK | {"options": options}, recipe="paper", unknown=speckles(30))
    estimator.fit(pd.Series(paths), labels, groups=np.arange(90) // 2)
    assert estimator.predict(images).tolist() == estimator.model_.predict(paths).label.tolist()
    assert estimator.score(paths, labels) > 0.8
