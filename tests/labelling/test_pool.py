import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset.data.inputs import as_samples
from pyroset.labelling import pool
from pyroset.labelling.groups import group_by_likeness
from tests.synthetic import bars, blobs, speckles


@pytest.mark.parametrize("count", [90, 6000])
def test_each_kind_is_one_group_from_its_most_typical_point(count):
    points, kinds = blobs(count, width=8, classes=4)
    points, kinds = points[kinds < 3], kinds[kinds < 3]
    groups = group_by_likeness(torch.from_numpy(points), np.zeros(len(points)), np.ones(len(points), bool))
    assert sorted(np.bincount(kinds[x]).argmax() for x in groups) == [0, 1, 2]
    for members in groups:
        assert np.bincount(kinds[members]).max() > 0.95 * max(len(members), count // 4)
        assert (np.diff(np.linalg.norm(points[members] - points[members].mean(0), axis=1)) > -1e-5).all()


def test_a_group_grows_from_its_rejected_fringes_into_its_class_and_no_further():
    points, kinds = blobs(600, width=8, classes=3)
    offsets = points[:, -1] - np.array([points[kinds == kind, -1].mean() for kind in range(3)])[kinds]
    is_rejected = (kinds == 0) & (np.abs(offsets) > offsets.std())
    p_values = np.where(kinds == 0, 0.15 - 0.14 * is_rejected, np.random.default_rng(0).random(600))
    largest = group_by_likeness(torch.from_numpy(points), p_values, is_rejected)[0]
    assert (kinds[largest] == 0).sum() > 0.9 * max(200, len(largest))


@given(st.integers(0, 40), st.integers(0, 40), st.booleans())
def test_groups_never_overlap_and_the_largest_is_first(count, n_accepted, are_all_alike):
    points = torch.randn(count + n_accepted, 3, generator=torch.Generator().manual_seed(count)) * (not are_all_alike)
    is_rejected = np.arange(len(points)) < count
    groups = group_by_likeness(points, 1.0 - is_rejected, is_rejected)
    members = [index for group in groups for index in group]
    assert len(set(members)) == len(members)
    assert list(map(len, groups)) == sorted(map(len, groups), reverse=True)


def test_batches_change_neither_suggestions_nor_groups(model, monkeypatch):
    monkeypatch.setattr(pool, "_SHORTLIST", 25)
    images = np.concatenate([bars(60, seed=3)[0], speckles(30, seed=3)])
    suggested, groups = model.suggest(images, count=8), model.group_unknowns(images)
    monkeypatch.setattr(pool, "BATCH_SIZE", 7)
    scored = pool.ScoredPool.of(model, as_samples(images))
    assert scored.suggestions(8).tolist() == suggested.tolist()
    assert list(map(set, scored.groups())) == list(map(set, groups))
    assert set(range(60, 90)) <= set(scored.rejected)
    assert model.group_unknowns(images[:0]) == []
