"""Each layout as a folder and as an archive. A line of a case is a folder, which gets one image."""

import shutil
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError
from pyroset.data.location import Location
from pyroset.data.skipped import collect_skipped
from pyroset.data.sources import read_inputs
from tests.data.folders import save_tree


def build(root, folders):
    return save_tree(root, *(name if "." in name else f"{name}/1.png" for name in folders.split()))


def read(path, **options):
    """The labels of train, val and test, and all that was warned of."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        data = Location.of(str(path), **options).load()
    parts = (" ".join(sorted(set(part.labels.tolist()))) for part in (data.train, data.part("val"), data.part("test")))
    return "|".join(parts), " ".join(str(warning.message) for warning in warned)


READ = [
    # Splits, under their many names.
    ("a b", "a b||", ""),
    ("train/a train/b val/a test/b", "a b|a|b", ""),
    ("seg_train/a seg_train/b seg_test/a", "a b||a", ""),
    ("training_set/a training_set/b test_set/b", "a b||b", ""),
    ("TrainingData/a ValidationData/a TestData/a", "a|a|a", ""),
    ("trainset/a testset/a", "a||a", ""),
    ("train2017/a val2017/a", "a|a|", ""),
    ("1-train/a 2-dev/a 3-eval/a", "a|a|a", ""),
    ("train/a train/b my_own_test/a", "a b||a", ""),
    ("seg_train/a seg_train/b", "a b||", ""),
    ("test/a test/b", "a b||", ""),
    ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred", "a b||a", "seg_pred"),
    ("pets/train/a pets/train/b pets/test/a", "a b||a", ""),
    ("images/a images/b", "a b||", ""),
    ("train_and_test/train/a train_and_test/test/a", "a||a", ""),
    ("train/a/images train/b/images val/images", "a b||", "1 image with no class"),
    ("train/a train/b test", "a b||", "1 image with no class"),
    ("car_data/car_data/train/a car_data/car_data/train/b car_data/car_data/test/a", "a b||a", ""),
    ("trainval/a trainval/b test/a", "a b||a", ""),
    ("rps/a rps/b rps-test-set/a rps-test-set/b rps-validation/a", "a b|a|a b", ""),
    ("cat/train cat/test dog/train dog/val dog/test", "cat dog|dog|cat dog", ""),
    # Classes that only sound like splits.
    ("bus train", "bus train||", ""),
    ("valid invalid", "invalid valid||", ""),
    ("freight_train test_tube", "freight_train test_tube||", ""),
    ("train test_tube train_station", "test_tube train train_station||", ""),
    ("contest restrain latest", "contest latest restrain||", ""),
    ("train/train train/test test/train", "test train||train", ""),
    ("train/train train/bus test/bus", "bus train||bus", ""),
    ("bullet_train/day bullet_train/night bus/day", "bullet_train bus||", "deeper folders"),
    # What lies beside the splits.
    ("train/good test/good test/crack ground_truth/crack", "good||crack good", ""),
    ("train/a test/a docs", "a||a", "docs"),
    ("train/a test/a runs/first/figures", "a||a", "runs"),
    ("train/a test/a holiday docs/notes.txt", "a||a", "holiday"),
    ("train/a train/b docs", "a b||", "docs"),
    ("train/a test/a Unknown/odd", "a unknown||a", ""),
    ("images/a images/b masks/a masks/b", "a b||", "masks"),
    ("images/a images/b segmentations/a segmentations/b", "a b||", "segmentations"),
    ("cat_images dog_images sources.csv", "cat_images dog_images||", "non-image"),
    # Deeper folders, and no folders.
    (
        "train/Birds/Robin train/Birds/Wren train/Cats/Lynx",
        "Birds Cats||",
        "Robin, join the class above; --class-depth 2",
    ),
    ("1.png a", "a||", "left out 1 image with no class"),
    ("images", "images||", "taken as one class"),
    ("train/good/2024 test/good", "good||good", ""),
]
DOUBTFUL = [
    ("car test train", "could be splits with no labels", "car test train||"),
    ("train/steam train/diesel bus", "could be the training split, or a class beside bus", "bus train||"),
    ("bus/day car/day train/day train/night", "could be the training split", "bus car train||"),
    ("cat dog test/cat test/dog", "test could be a split or a class", "cat dog test||"),
    ("images_background/a images_evaluation/b", "a split or a class", "images_background images_evaluation||"),
    ("a b ground_truth", "ground_truth may be no class", "a b ground_truth||"),
    ("images_001 images_002", "images_002 may be no class", "images_001 images_002||"),
    ("train/pets/a train/pets/b", "pets would be one class", "pets||"),
    ("1.png 2.png labels.csv", "labels.csv could label them", None),
    ("photos labels.csv", "labels.csv could label them", "photos||"),
]
REFUSED = [
    ("train test", "have no labels"),
    ("train val test unknown", "have no labels"),
    ("train/train test1/test1", "have no labels"),
    ("trainA trainB testA testB", "have no labels"),
    ("seg_train seg_test", "have no labels"),
    ("train test/good test/crack", "have no labels"),
    ("train/images train/labels/1.txt valid/images", "as YOLO"),
    ("train/images", "have no labels"),
    ("train/images test/images previews", "have no labels"),
    ("train/images train/masks val/images val/masks", "have no labels"),
    ("images/train images/val labels/train/1.txt", "as YOLO"),
    ("images masks", "have no labels"),
    ("JPEGImages SegmentationClass SegmentationObject", "have no labels"),
    ("bottle/train/good bottle/test/crack cable/train/good cable/test/good", "bottle has splits and classes"),
    ("leaves/leaves/train/a leaves/leaves/valid/a test/test", "leaves/leaves has splits and classes of its own"),
    ("pets/a pets/b validation/a validation/b", "could be splits or classes"),
    ("cats_train/a cats_train/b other_test/a other_test/b", "could be splits or classes"),
]


@pytest.fixture(params=["", "zip", "gztar"], ids=["folder", "zip", "tar"])
def make(request, tmp_path):
    def make(folders):
        root = build(tmp_path / "data", folders)
        return shutil.make_archive(tmp_path / "packed", request.param, tmp_path, "data") if request.param else root

    return make


@pytest.mark.parametrize(("folders", "expected", "warning"), READ)
def test_a_layout_is_read_rightly_and_warns_only_of_what_is_doubtful(make, folders, expected, warning):
    path = make(folders)
    labels, warned = read(path)
    assert labels == expected
    assert warning in warned if warning else not warned


@pytest.mark.parametrize(("folders", "cause"), REFUSED)
def test_a_layout_with_no_labels_or_two_readings_is_refused(make, folders, cause):
    with pytest.raises(PyrosetError, match=cause):
        read(make(folders))


@pytest.mark.parametrize(("folders", "cause", "expected"), DOUBTFUL)
def test_folders_that_may_be_no_classes_are_refused_until_a_depth_is_given(make, folders, cause, expected):
    with pytest.raises(PyrosetError, match=f"{cause}.*--class-depth 1"):
        read(path := make(folders))
    assert read(path, class_depth=1)[0] in ([expected] if expected else ["data||", "packed||"])


@pytest.mark.parametrize(
    "folders", ["train", "images", "train test", "images_part_1 images_part_2", "train_images other", "img_aligned"]
)
def test_a_refusal_points_to_the_table_that_may_hold_the_labels(make, folders):
    with pytest.warns(UserWarning, match="non-image"), pytest.raises(PyrosetError, match=r"if .*\.csv has them"):
        Location(str(make(f"{folders} labels.csv"))).load()


@pytest.mark.parametrize("source", ["", "*", "*/images/*.png"])
def test_masks_within_a_class_are_not_its_images(tmp_path, source):
    with warnings.catch_warnings(action="ignore"):
        train = Location(str(build(tmp_path, "a/images a/masks b/images b/masks") / source)).load().train
    assert train.names() == [str(tmp_path / name / "images/1.png") for name in "ab"]
    assert train.labels.tolist() == ["a", "b"]


@pytest.mark.parametrize("source", ["t*", "*/*/*.png"])
def test_a_glob_keeps_the_splits(tmp_path, source):
    assert read(build(tmp_path, "train/a train/b test/a") / source) == ("a b||a", "")


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("seg_train/a seg_train/b seg_test/a seg_pred/seg_pred", "a b||a"),
        ("train2017/a val2017/a", "a|a|"),
        ("rps/a rps/b rps-test/a", "a b||a"),
        ("train/good test/crack ground_truth/crack", "good||crack"),
        ("all/a all/b test/a", "a b||a"),
        ("a/train a/test b/train", "a b||a"),
        ("train/a held_out/a test", "a||a"),
        ("a/train a/test a/extra b/train b/test", "a b||a b"),
        ("train/a test/a cover.png", "a||a"),
        ("train/a train/test_tube test/test_tube", "a test_tube||test_tube"),
        ("x/image x/text", "image text||"),
        ("x/Set1 x/Set2", "Set1 Set2||"),
        ("train/image train/text test/image", "image text||image"),
        ("valid/a invalid/b", "a b||"),
        ("x/tube x/test_tube", "test_tube tube||"),
    ],
)
def test_a_glob_reads_splits_and_classes_as_folders_are_read(tmp_path, folders, expected):
    assert read(build(tmp_path, folders) / "**/*.png")[0] == expected


def test_a_glob_that_takes_in_masks_is_refused(tmp_path):
    with pytest.raises(PyrosetError, match=r"masks may be no class.*a glob that leaves it out"):
        read(build(tmp_path, "a/images a/masks b/images") / "**/*.png")


@pytest.mark.parametrize("pattern", ["*/*.png", "**/*.png", "[ab]", "../*/*/*.png"])
def test_a_relative_glob_works_in_a_folder_with_brackets(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(build(tmp_path / "photos [2026]", "a b"))
    assert read(pattern) == ("a b||", "")


def test_the_splits_can_be_ignored(make):
    assert read(make("train/a test/b"), split_by="none") == ("a b||", "")


def test_deeper_folders_become_classes_on_request(make):
    path = make("train/Birds/Robin train/Birds/Wren train/Cats train/unknown/x test/Birds/Wren/2024")
    assert read(path, class_depth=2) == ("Birds/Robin Birds/Wren Cats unknown||Birds/Wren", "")


def test_a_lone_folder_could_be_one_class_but_an_archive_s_is_only_its_wrapping(tmp_path):
    build(tmp_path / "all", "pets/a pets/b")
    with pytest.raises(PyrosetError, match="pets would be one class; give the folder that holds the classes"):
        read(tmp_path / "all")
    assert read(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "all")) == ("a b||", "")


def test_a_run_inside_the_data_is_no_class(robust_run, tmp_path):
    shutil.copytree(robust_run, build(tmp_path, "a b") / "first")
    labels, warned = read(tmp_path)
    assert labels == "a b||"
    assert "first, a folder that pyroset wrote" in warned


def test_a_glob_over_flat_splits_is_refused(tmp_path):
    with pytest.raises(PyrosetError, match="have no labels"):
        read(build(tmp_path, "train test") / "*/*.png")


NAMES = st.sampled_from(["train", "test", "val", "seg_train", "images", "masks", "docs", "unknown", "a", "b"])


@given(st.sets(st.lists(NAMES, max_size=3).map(lambda parts: "/".join([*parts, "1.png"])), min_size=1, max_size=6))
def test_every_image_of_any_layout_is_used_or_is_skipped_with_a_warning(tmp_path_factory, names):
    root = save_tree(tmp_path_factory.mktemp("tree"), *names)
    with collect_skipped() as skipped, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            used = Location(str(root)).load().names()
        except PyrosetError:
            return
    assert sorted([*used, *skipped]) == sorted(str(root / name) for name in names)
    assert warned or not skipped


def test_masks_beside_the_photos_of_any_class_are_refused_until_a_glob_chooses(tmp_path):
    cracks = (f"crack/{stem}.{suffix}" for stem in range(3) for suffix in ("jpg", "png"))
    save_tree(tmp_path, *cracks, *(f"good/{stem}.jpg" for stem in range(7)), "good/0.png")
    for location in (Location(str(tmp_path)), Location(str(tmp_path / "good/*.jpg"), str(tmp_path / "crack"))):
        with pytest.raises(PyrosetError, match=r"3 PNG files in .*crack have the name of a JPEG beside them"):
            location.load()
    assert [len(Location(str(tmp_path / x)).load().train) for x in ("**/*.jpg", "**/*.*")] == [10, 14]
    assert len(read_inputs([str(tmp_path)])) == 14
