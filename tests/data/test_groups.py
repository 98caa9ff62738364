from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetWarning
from pyroset.base.torch_state import seeded
from pyroset.data import groups
from pyroset.data.boxes.crops import with_boxes
from pyroset.data.dataset import clean, dataset
from pyroset.data.groups import assign_folds, with_near_copies_grouped
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.splits import HoldOut, divide
from pyroset.training.near_copies import group_near_copies
from tests.data import scenes
from tests.data.folders import save_tree


def labelled(points, labels):
    return as_samples(points).labelled(np.asarray(labels).astype(str)).identified()


def find(images):
    with seeded(0):
        return with_near_copies_grouped(images, lambda some: [(torch.from_numpy(some.read(None)), 0.5)])


def bursts(count, size, width=32):
    random = np.random.default_rng(0)
    return np.tile(random.normal(size=(count, width)), (size, 1)) + 0.1 * random.normal(size=(count * size, width))


@pytest.mark.parametrize(("count", "size"), [(4, 5), (40, 4), (10, 20), (10, 60)])
def test_bursts_are_found_whole_and_apart(count, size):
    origin = np.arange(count * size) % count
    images, n_found = find(labelled(bursts(count, size), origin % 2))
    assert n_found == count * size
    np.testing.assert_array_equal(images.group_ids[:, None] == images.group_ids, origin[:, None] == origin)


@pytest.mark.parametrize("width", [1, 2, 8, 32])
def test_independent_points_are_seldom_joined_in_any_dimension(width):
    assert find(labelled(np.random.default_rng(0).normal(size=(1000, width)), [0] * 1000))[1] < 30


def test_a_large_class_is_searched_in_blocks_and_loses_few(monkeypatch):
    monkeypatch.setattr(groups, "_BLOCK", 200)
    assert 0.9 * 800 < find(labelled(bursts(400, 2), [0] * 800))[1] <= 800


def test_near_copies_join_the_given_groups_and_never_cross_classes():
    images = labelled(bursts(10, 2), [0] * 19 + [1]).in_groups(["a", "a"] + [""] * 18)
    ids = find(images)[0].group_ids
    assert (ids == ids[0]).nonzero()[0].tolist() == [0, 1, 10, 11]
    assert ids[9] != ids[19]


def test_other_exposures_of_a_view_are_near_copies_whatever_the_features():
    random = np.random.default_rng(0)
    views = np.kron(random.uniform(30, 90, (30, 24, 24)), np.ones((2, 2)))
    shots = np.concatenate([gain * views + random.normal(0, 2, views.shape) for gain in (0.6, 1.2, 2.4)])
    encoder = SimpleNamespace(is_ready_made=True, frame=True)
    features = SimpleNamespace(encoder=encoder, at_hand=lambda some: torch.randn(len(some), 64))
    with seeded(0):
        ids = group_near_copies(labelled(shots.astype(np.uint8), [0] * 90), features).group_ids
    origin = np.arange(90) % 30
    np.testing.assert_array_equal(ids[:, None] == ids, origin[:, None] == origin)


def grouped(seed, n_groups):
    random = np.random.default_rng(seed)
    names = random.integers(n_groups, size=150).astype(str)
    return labelled(random.normal(size=(150, 3)), np.arange(150) % 3).in_groups(names)


@given(seed=st.integers(0, 99), n_groups=st.integers(3, 300), hold_out=st.sampled_from(HoldOut))
def test_no_group_is_on_two_sides_of_a_split_and_no_class_is_lost(seed, n_groups, hold_out):
    splits = divide(dataset(grouped(seed, n_groups)), seed, hold_out_test=True, hold_out=hold_out)
    sides = [
        {*splits.train.group_ids},
        {*splits.part("test").group_ids},
        {*splits.part("tuning").group_ids, *splits.part("calibration").group_ids},
    ]
    assert sum(map(len, sides)) == len(set.union(*sides)) or n_groups < 10  # a lone held-out group is halved
    assert not sides[0] & sides[1]
    assert sum(len(x) for x in splits.parts().values()) == 150
    assert {*splits.train.labels} == {"0", "1", "2"}
    assert len(splits.part("test"))


@given(seed=st.integers(0, 99), n_groups=st.integers(2, 300))
def test_folds_keep_groups_whole_whatever_the_order(seed, n_groups):
    images = grouped(seed, n_groups)
    folds = assign_folds(images, 5, np.random.default_rng(seed))
    assert len({*zip(images.group_ids, folds, strict=True)}) == len({*images.group_ids})
    assert len({*folds}) == min(5, len({*images.group_ids}))
    np.testing.assert_array_equal(assign_folds(images[::-1], 5, np.random.default_rng(seed))[::-1], folds)


def test_folds_spread_each_class_evenly():
    images = labelled(np.random.default_rng(0).normal(size=(83, 2)), np.arange(83) % 4)
    folds = assign_folds(images, 5, np.random.default_rng(0))
    assert all(np.ptp(np.bincount(folds[images.labels == x], minlength=5)) <= 1 for x in "0123")


def test_a_class_in_one_group_is_learnt_and_left_out_of_the_figures():
    images = grouped(0, 9)
    images = images.in_groups(np.where(images.labels == "1", "all", images.groups.astype(str)).tolist())
    with pytest.warns(
        PyrosetWarning, match="too few images, or groups.* left out of the test results and the reject rate: 1;"
    ):
        splits = divide(dataset(images), 0, hold_out_test=True)
    assert (splits.train.labels == "1").sum() == (images.labels == "1").sum()
    assert "0" in splits.part("test").labels


def test_a_table_gives_groups(tmp_path):
    files = [f"{number}.png" for number in range(6)]
    save_tree(tmp_path, *files)
    rows = [f"{file},cat,{group}" for file, group in zip(files, ["mon", "tue", "mon", "", "NaN", "tue"], strict=True)]
    (tmp_path / "table.csv").write_text("\n".join(["path,label,Group", *rows]))
    ids = clean(Location(str(tmp_path / "table.csv")).load()).train.group_ids.tolist()
    assert [ids.index(x) for x in ids] == [0, 1, 0, 3, 4, 1]


def test_a_few_long_bursts_are_taken_as_the_kinds_of_a_class():
    assert find(labelled(bursts(3, 60), [0] * 180))[1] == 0


@pytest.mark.parametrize("seed", range(8))
def test_a_group_that_holds_most_images_is_never_held_out(seed):
    images = grouped(0, 9).in_groups(["a"] * 9 + ["b"] * 9 + ["c"] * 132)
    assert len(divide(dataset(images), seed, hold_out_test=True, hold_out=HoldOut.NOTHING).train) == 141


def test_one_object_in_every_scene_does_not_chain_them_but_a_repeated_scene_joins_its_twin():
    drawn = scenes.scenes(21)
    images, _, boxes = scenes.listed(drawn)
    samples = with_boxes(as_samples(images), boxes).identified()
    points = torch.randn(84, 50, generator=torch.Generator().manual_seed(0))
    points[::4], points[-4:] = points[0].clone(), points[:4].clone()
    grouped, _ = with_near_copies_grouped(samples, lambda _: [(points, 0.5)])
    assert (len(set(grouped.group_ids)), grouped.group_ids[0]) == (20, grouped.group_ids[-1])
