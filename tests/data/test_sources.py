import gzip
import os

import numpy as np
import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.pixels import Frame
from pyroset.data.samples import Samples
from pyroset.data.sources import READERS, read_inputs
from tests.data.folders import idx_bytes, noise, save_tree

IMAGES, LABELS = noise(4), np.array([0, 1, 0, 1])


def load(path):
    return Location.of(str(path), None, None, None).load()


def labels(data):
    return [part.labels.tolist() for part in (data.train, data.part("val"), data.part("test"))]


def listed(root, *sources):
    return [os.path.relpath(name, root) for name in read_inputs([str(root / x) for x in sources]).names()]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat/1.png", "dog/2.png"], [["cat", "dog"], [], []]),
        (["train/cat/1.png", "val/cat/1.png", "test/dog/1.png"], [["cat"], ["cat"], ["dog"]]),
        (["Training/cat/1.png", "Validation/cat/1.png"], [["cat"], ["cat"], []]),
        (["bus/1.png", "train/1.png"], [["bus", "train"], [], []]),
        (["cre\u0300me bru\u0302le\u0301e/A B.JPG", "Unknown/1.Tiff"], [["unknown", "crème brûlée"], [], []]),
    ],
    ids=["classes", "splits", "long split names", "a class of trains", "accents and case"],
)
def test_class_folders(tmp_path, names, expected):
    assert labels(load(save_tree(tmp_path, *names))) == expected


def test_clutter_is_passed_over_in_silence_and_numbers_sort_as_numbers(tmp_path):
    save_tree(
        tmp_path, "a/10.png", "a/2.png", ".DS_Store", "a/._1.png", "__MACOSX/a/1.png", "a/Thumbs.db", ".git/1.png"
    )
    for source in ("", "*", "a/*", "**", "**/*.png"):
        assert listed(tmp_path, source) == ["a/2.png", "a/10.png"], source


@pytest.mark.parametrize("source", ["", "*", "**"])
def test_other_files_are_counted(tmp_path, source):
    save_tree(tmp_path, "1.png", "a.txt", "b.txt", "c.csv")
    with pytest.warns(PyrosetWarning, match=r"passed over 3 non-image files \(2 .txt, 1 .csv\)"):
        assert listed(tmp_path, source) == ["1.png"]


def test_a_file_named_outright_is_there_whatever_it_holds(tmp_path):
    names = ["notes.txt", ".hidden.png", "notes.csv", "cut.zip", "cut.npz", "1.png"]
    save_tree(tmp_path, *names)
    assert listed(tmp_path, *names) == names
    assert list(read_inputs([str(tmp_path / x) for x in names]).read_what_can_be(Frame(8, 8, 1)).errors) == [0, 2, 3, 4]


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    save_tree(tmp_path, "data/a/1.png", "elsewhere/2.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    assert listed(tmp_path, "data") == ["data/a/1.png", "data/b/2.png"]


@pytest.mark.parametrize("source", ["", "*.png", "gone.png"])
def test_a_broken_link_is_an_unreadable_image(tmp_path, source):
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    assert read_inputs([str(tmp_path / source)]).read_what_can_be(Frame(8, 8, 1)).errors == {
        0: "No such file or directory"
    }


def test_a_glob_takes_classes_from_parents_and_brackets_in_a_name_are_no_glob(tmp_path):
    save_tree(tmp_path, "a/1.png", "b[1]/2.png")
    assert labels(load(tmp_path / "*/*.png"))[0] == labels(load(tmp_path / "*"))[0] == ["a", "b[1]"]
    assert listed(tmp_path, "b[1]") == ["b[1]/2.png"]


@pytest.mark.parametrize(
    ("names", "message", "expected"),
    [
        (["1.png"], "taken as one class", ["data"]),
        (["1.png", "a/2.png"], "left out 1 image with no class", ["a"]),
        (["a/1.png", "b/.keep"], "b holds no images, so it is not a class", ["a"]),
    ],
)
def test_a_doubtful_layout_draws_a_warning(tmp_path, names, message, expected):
    with pytest.warns(PyrosetWarning, match=message):
        assert labels(load(save_tree(tmp_path / "data", *names)))[0] == expected


def named(*names):
    return clean(dataset(as_samples(noise(5 * len(names))).labelled(np.repeat(names, 5)))).classes


@pytest.mark.parametrize("names", [("Cat", "cat"), ("sea lion", "Sea_Lion"), ("type1", "type 1"), ("07", "7.0")])
def test_names_that_could_be_one_class_or_two_are_refused(names):
    with pytest.raises(PyrosetError, match=r"differ only in how they are written: '.*' and '.*'; write them alike"):
        named(*names)


@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        ("red\xa0apple", "red apple"),
        ("\ufeffred  apple\u200b", "red apple"),
        ("cat\u2019s ear", "cat's ear"),
        ("X\u2013ray", "X-ray"),
        ("10.0", "10"),
    ],
)
def test_two_spellings_are_one_class_and_a_model_keeps_its_own(odd, plain):
    data = dataset(as_samples(noise(10), labels=np.repeat([odd, plain], 5)))
    assert clean(data).classes == [plain]
    assert clean(data[5:], known=[odd]).classes == [odd]


def test_letters_and_numbers_that_differ_are_classes():
    assert named("1_11", "11_1", "111") == ["1_11", "11_1", "111"]
    with pytest.warns(PyrosetWarning, match="different classes: 'A' and 'a'"):
        assert named("A", "a") == ["A", "a"]


def test_nothing_to_read_is_an_error(tmp_path):
    save_tree(tmp_path, "empty/.keep", "full/1.png")
    np.save(tmp_path / "labels.npy", LABELS)
    for source, message in (("empty", "holds no images"), ("labels.npy", "holds no images"), ("no", "no such file")):
        with pytest.raises(PyrosetError, match=message):
            listed(tmp_path, source)
    with pytest.warns(PyrosetWarning, match="empty holds no images"):
        assert listed(tmp_path, "empty", "full") == ["full/1.png"]


@pytest.mark.parametrize(
    "keys",
    [
        ("images", "labels"),
        ("X", "y"),
        ("arr_0", "arr_1"),
        ("digits", "truth"),
        ("trainX", "trainY"),
        ("xtrain", "ytrain"),
        ("Images", "Labels"),
    ],
)
def test_npz(tmp_path, keys):
    np.savez(tmp_path / "a.npz", **dict(zip(keys, (IMAGES, LABELS), strict=True)))
    data = load(tmp_path / "a.npz")
    assert labels(data) == [["0", "1", "0", "1"], [], []]
    np.testing.assert_array_equal(data.train.read(Frame(8, 8, 1))[..., 0], IMAGES)


def test_arrays_bring_their_splits_and_find_their_labels(tmp_path):
    expected = [["0", "1", "0"], [], ["1"]]
    np.savez(tmp_path / "a.npz", x_train=IMAGES[:3], y_train=LABELS[:3], x_test=IMAGES[3:], y_test=LABELS[3:])
    for folder in ("npy", "idx"):
        (tmp_path / folder).mkdir()
    for name, rows in (("train", slice(3)), ("t10k", slice(3, None))):
        np.save(tmp_path / f"npy/{name}_images.npy", IMAGES[rows])
        np.save(tmp_path / f"npy/{name}_labels.npy", LABELS[rows])
        (tmp_path / f"idx/{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(IMAGES[rows])))
        (tmp_path / f"idx/{name}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(LABELS[rows])))
    assert [labels(load(tmp_path / name)) for name in ("a.npz", "npy", "idx")] == [expected] * 3
    assert labels(load(tmp_path / "npy/t10k_images.npy")) == [["1"], [], []]


@pytest.mark.parametrize(
    "extra",
    [
        {"ids": np.arange(4)},
        {"class_names": np.array(["cat", "dog"]), "version": np.array(2)},
        {"mean": np.zeros((8, 8, 3)), "boxes": np.zeros((4, 4)), "masks": noise(4, 1)},
        {"labels": np.eye(2)[LABELS]},
    ],
)
def test_other_arrays_in_the_file_change_nothing(tmp_path, extra):
    np.savez(tmp_path / "a.npz", **{"images": IMAGES, "labels": LABELS} | extra)
    assert labels(load(tmp_path / "a.npz")) == [["0", "1", "0", "1"], [], []]
    np.testing.assert_array_equal(read_inputs([str(tmp_path / "a.npz")]).read(Frame(8, 8, 1))[..., 0], IMAGES)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS, "split": np.array([b"train"] * 3 + [b"test"])},
        {"x": IMAGES, "y": LABELS, "is_test": np.arange(4) == 3},
        {"Xtr": IMAGES[:3], "ytr": LABELS[:3], "Xte": IMAGES[3:], "yte": LABELS[3:]},
        {"trainimages": IMAGES[:3], "trainlabels": LABELS[:3], "testimages": IMAGES[3:], "testlabels": LABELS[3:]},
        {"trainX": IMAGES[:3], "trainY": LABELS[:3], "testX": IMAGES[3:], "testY": LABELS[3:]},
    ],
)
def test_the_splits_of_an_npz(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    assert labels(load(tmp_path / "a.npz")) == [["0", "1", "0"], [], ["1"]]


@pytest.mark.parametrize(
    ("arrays", "cause", "reading"),
    [
        ({"x": IMAGES, "kind": LABELS, "age": np.arange(4)}, "any of kind, age", {"label_column": "kind"}),
        ({"x": IMAGES, "y1": LABELS, "y2": 1 - LABELS}, "any of y1, y2", {"label_column": "y1"}),
        ({"left": IMAGES, "right": IMAGES, "y": LABELS}, "any of left, right", {"path_column": "left"}),
        ({"x": IMAGES, "y": LABELS, "test_idx": np.array([3])}, "test_idx seems to pick", {"split_by": "none"}),
    ],
)
def test_an_npz_with_two_readings_is_refused_until_one_is_chosen(tmp_path, arrays, cause, reading):
    np.savez(path := str(tmp_path / "a.npz"), **arrays)
    with pytest.raises(PyrosetError, match=f"{cause}.*--{next(iter(reading)).replace('_', '-')}"):
        load(path)
    assert labels(Location(path, **reading).load()) == [["0", "1", "0", "1"], [], []]


@pytest.mark.parametrize("names", ["X labels", "X_train train_labels", "Images Labels", "image_data image_labels"])
def test_a_file_of_images_finds_its_labels(tmp_path, names):
    for name, array in zip(names.split(), (IMAGES, LABELS), strict=True):
        np.save(tmp_path / f"{name}.npy", array)
    assert labels(load(tmp_path)) == [["0", "1", "0", "1"], [], []]


@pytest.mark.parametrize("shape", [(32, 32, 13), (3,), (8, 8), (8, 8, 3), (3, 8, 8)])
def test_a_stray_array_is_left_out_and_named(tmp_path, shape):
    save_tree(tmp_path, *(f"a/{n}.png" for n in range(5)))
    np.save(tmp_path / "a/mean.npy", np.zeros(shape))
    for read in (load, lambda path: read_inputs([str(path)])):
        with pytest.warns(PyrosetWarning, match="left out a file: .*mean.npy"):
            assert len(read(tmp_path)) == 5


@pytest.mark.parametrize("names", ["cat/cats dog/dogs", "train/a/one test/a/two", "train test", "part1 part2"])
def test_a_misshapen_array_that_is_part_of_the_data_is_no_stray(tmp_path, names):
    for name, shape in zip(names.split(), [(8, 8, 2), (8, 8, 3)], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"{name}.npy", noise(6, shape=shape))
    with pytest.raises(PyrosetError, match=r"has shape \[6, 8, 8, 2\]"):
        load(tmp_path)


@pytest.mark.parametrize(("bands", "count"), [(3, 1), (3, 6), (4, 6), (13, 6)])
def test_a_file_of_one_image_s_bands_is_not_so_many_images(tmp_path, bands, count):
    for index in range(count):
        np.save(tmp_path / f"{index}.npy", noise(bands, index))
    for read in (load, lambda path: read_inputs([str(path)])):
        with pytest.raises(PyrosetError, match=rf"shape \[{bands}, 8, 8\], which could be one image"):
            read(tmp_path)


def test_damaged_arrays_are_named_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", images=np.array([{}]))
    np.savez(tmp_path / "uneven.npz", images=IMAGES, labels=LABELS[:3])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "uneven.npz").read_bytes()[:200])
    (tmp_path / "cut.idx").write_bytes(idx_bytes(IMAGES)[:-1])
    (tmp_path / "page.idx").write_text("<html>")
    causes = {"objects.npz": "never loaded", "uneven.npz": "4 images but 3 labels", "cut.npz": "zip"}
    for name, cause in (causes | {"cut.idx": "cut short", "page.idx": "not an IDX"}).items():
        with pytest.raises(PyrosetError, match=f"{name}.*{cause}"):
            load(tmp_path / name)


def test_an_array_for_each_image_is_not_taken_for_rows_of_features(tmp_path):
    save_tree(tmp_path, "a/1.png")
    for index, image in enumerate(noise(5)):
        np.save(tmp_path / f"a/{index}.npy", image)
    with pytest.raises(PyrosetError, match="other files hold images"):
        load(tmp_path)
    (tmp_path / "a/1.png").unlink()
    with pytest.raises(PyrosetError, match=r"each of the 5 arrays \[8, 8\] .* could be one image or rows of features"):
        load(tmp_path)


def test_a_new_reader_serves_globs_and_loses_no_row_to_a_misnamed_split(tmp_path, monkeypatch):
    def read(path, reading):
        images = Samples.of([str(tmp_path / "1.png")], np.array(["cat"]))
        return images.in_groups([7]).in_split(path.read_text())

    monkeypatch.setitem(READERS, lambda name: name.endswith(".lst"), read)
    (save_tree(tmp_path, "1.png") / "a.lst").write_text("train")
    assert labels(data := load(tmp_path / "*.lst")) == [["cat"], [], []]
    assert data.groups.all()
    assert data.read(Frame(8, 8, 1)).flags.writeable
    (tmp_path / "a.lst").write_text("holdout")
    with pytest.raises(PyrosetError, match="a split must be train, val or test; got 'holdout'"):
        load(tmp_path / "a.lst")
