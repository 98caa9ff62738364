"""Data sets, loaders and generators, as a PyTorch user writes them."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from torch.utils import data
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from tqdm import tqdm

import pyroset
from pyroset import PyrosetError
from pyroset.data.inputs import as_labelled, as_samples
from pyroset.data.pixels import Frame
from tests.data.folders import encoded, noise
from tests.synthetic import blobs

PIXELS, LABELS = noise(7), [0, 1, 2, 0, 1, 2, 0]
TENSORS = torch.tensor(PIXELS)[:, None] / 255
PAIRS = TensorDataset(TENSORS, torch.tensor(LABELS))
DICTIONARIES = [{"id": 9, "image": image, "label": label} for image, label in PAIRS]
PICTURES = list(zip(map(Image.fromarray, PIXELS), LABELS, strict=True))
QUICK = {"encoder": "none", "guide": "map", "draws": 2, "options": {"guide.min_steps": 20}}


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PICTURES)


class Indexed:
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return PICTURES[index % 7]


def grey(samples):
    return samples.read(Frame(8, 8, 1))[..., 0]


def by_column(batch):
    return tuple(zip(*batch, strict=True))


@pytest.mark.parametrize(
    "images",
    [
        PAIRS,
        DICTIONARIES,
        PICTURES,
        Stream(),
        Indexed(),
        ConcatDataset([Subset(PAIRS, [0, 1]), Subset(PAIRS, range(2, 7))]),
        *(DataLoader(PAIRS, size) for size in (None, 1, 2, 3, 7)),
        DataLoader(TensorDataset(TENSORS[:, 0], torch.tensor(LABELS)[:, None]), 3),
        DataLoader(DICTIONARIES, 3),
        DataLoader(PAIRS, None, sampler=data.BatchSampler(range(7), 3, False)),
        *(DataLoader(x, 2, collate_fn=f) for x in (PAIRS, PICTURES, Stream()) for f in (list, by_column)),
    ],
)
def test_each_image_comes_once_with_its_label(images):
    found = as_labelled(images, None)
    np.testing.assert_array_equal(grey(found), PIXELS)
    assert found.labels.tolist() == list(map(str, LABELS))
    assert as_samples(images).labels.tolist() == [""] * 7
    assert as_labelled(images, iter("abcabca")).labels.tolist() == list("abcabca")


@pytest.mark.parametrize(
    "images",
    [
        TensorDataset(TENSORS),
        list(TensorDataset(TENSORS)),
        TensorDataset(TENSORS, TENSORS),
        TensorDataset(TENSORS, torch.arange(7), torch.tensor(LABELS)),
        DataLoader(TENSORS[:, 0], 3),
        DataLoader(TensorDataset(TENSORS[:, 0], TENSORS[:, 0]), 2),
        DataLoader(list(map(encoded, PIXELS)), 2),
        DataLoader(TENSORS, 2, collate_fn=list),
    ],
)
def test_labels_are_never_guessed(images):
    np.testing.assert_array_equal(grey(as_samples(images)), PIXELS)
    with pytest.raises(PyrosetError, match="images has no labels"):
        as_labelled(images, None)


@pytest.mark.parametrize("stream", [Stream, lambda: DataLoader(Stream(), 2, collate_fn=list), lambda: iter(PICTURES)])
def test_separate_labels_must_agree_with_a_stream_s_own(stream):
    with pytest.raises(PyrosetError, match="may be shuffled"):
        as_labelled(stream(), sorted(LABELS))


@pytest.fixture
def folders(tmp_path):
    for index, folder in enumerate(["a/cat", "a/cat", "a/dog", "a/dog", "b/dog", "b/fox", "b/fox"]):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[index]).save(tmp_path / folder / f"{index}.png")
    return tmp_path / "a", tmp_path / "b"


def test_an_image_folder_gives_its_names_and_leaves_its_files_on_disk(folders):
    found = as_labelled(Subset(ConcatDataset(map(ImageFolder, folders)), [-1, 4, 3, 0]), None)
    assert found.labels.tolist() == ["fox", "dog", "dog", "cat"]
    assert found.names()[1] == str(folders[1] / "dog" / "4.png")
    np.testing.assert_array_equal(grey(found), PIXELS[[6, 4, 3, 0]])
    assert as_labelled(ImageFolder(folders[1], target_transform=abs), None).labels.tolist() == ["0", "1", "1"]


def test_a_loader_of_image_folders_gives_names_where_it_can(folders):
    first, second = (ImageFolder(x, transforms.ToTensor()) for x in folders)
    assert as_labelled(DataLoader(second, 2), None).labels.tolist() == ["dog", "fox", "fox"]
    np.testing.assert_array_equal(grey(as_samples(both := DataLoader(first + second, 3))), PIXELS)
    with pytest.raises(PyrosetError, match="number their classes differently"):
        as_labelled(both, None)


def reused_array():
    buffer = np.empty((8, 8), np.uint8)
    for buffer[:] in PIXELS:
        yield buffer


def reused_tensor():
    buffer = torch.empty(1, 8, 8)
    return (buffer.copy_(image) for image in TENSORS)


def reused_picture():
    picture = Image.new("L", (8, 8))
    return (picture.frombytes(image.tobytes()) or picture for image in PIXELS)


def closed_pictures():
    for image in PIXELS:
        with io.BytesIO(encoded(image)) as file, Image.open(file) as picture:
            yield picture


def pages(kind="TIFF"):
    file = encoded(PIXELS[0], kind, save_all=True, append_images=[x for x, _ in PICTURES[1:]])
    return ImageSequence.Iterator(Image.open(io.BytesIO(file)))


@pytest.mark.parametrize(
    "frames", [reused_array, reused_tensor, reused_picture, closed_pictures, pages, lambda: pages("GIF")]
)
def test_a_generator_may_reuse_its_frame(frames):
    np.testing.assert_array_equal(grey(as_samples(frames())), PIXELS)


def test_a_generator_s_arrays_may_differ_in_shape():
    arrays = [*noise(2), *noise(3, 1)[:, :6], PIXELS[5]]
    found = as_samples(iter(arrays))
    np.testing.assert_array_equal(grey(found), grey(as_samples(arrays)))
    assert found[np.array([5, 3, 1])].positions_in(found).tolist() == [5, 3, 1]


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (2 * TENSORS - 1, "leave out Normalize"),
        (list(2 * TENSORS - 1), "leave out Normalize"),
        (DataLoader(2 * TENSORS - 1, 4), r"images\[0\]: .* leave out Normalize"),
        (list(DataLoader(PAIRS, 3)), r"is a batch, of shape \[3, 1, 8, 8\]"),
        ([{"photo": PIXELS[0]}], "none of the keys image"),
        (DataLoader(range(7), 2), r"images\[0\] is no image"),
        ([[[1, 2], [3]]], "uneven lengths"),
        (list(pages()), "copy each frame"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(images, cause):
    with pytest.raises(PyrosetError, match=cause):
        as_samples(images)


@pytest.mark.usefixtures("quiet")
def test_a_shuffled_loader_serves_only_where_order_does_not_matter():
    features, labels = blobs(240)
    train, test = (TensorDataset(torch.tensor(features[x::2]), torch.tensor(labels[x::2])) for x in (0, 1))
    shuffled, shuffled_test = (DataLoader(x, 16, shuffle=True) for x in (train, test))
    state = torch.get_rng_state()
    model = pyroset.fit(shuffled, **QUICK)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    expected = model.predict(features[1::2]).probs
    np.testing.assert_array_equal(pyroset.fit(shuffled, **QUICK).predict(DataLoader(test, 7)).probs, expected)
    measured = pyroset.evaluate(model, features[1::2], labels[1::2])["known"]["accuracy"]
    assert pyroset.evaluate(model, shuffled_test)["known"]["accuracy"] == measured > 0.8
    assert model.calibrate(shuffled_test).calibration["classes"].keys() == {"0", "1", "2"}
    negatives = DataLoader(-features, 8, shuffle=True)
    assert pyroset.fit(train, validation=shuffled_test, unknown=negatives, **QUICK).calibration["method"] == "exact"
    sampled = DataLoader(train, batch_sampler=data.BatchSampler(data.SubsetRandomSampler(range(120)), 8, False))
    for call, matched in [
        (lambda: pyroset.fit(shuffled, labels[::2], **QUICK), "separate labels"),
        (lambda: pyroset.fit(shuffled, groups=range(120), **QUICK), "groups"),
        (lambda: pyroset.evaluate(model, sampled, labels[::2]), "separate labels"),
        (lambda: pyroset.evaluate(model, shuffled, masks=[None] * 120), "masks"),
        (lambda: pyroset.audit(shuffled, **QUICK), "the positions"),
        (lambda: model.predict(shuffled), "the answers"),
        (lambda: model.suggest(sampled), "the answers"),
    ]:
        with pytest.raises(PyrosetError, match=f"may shuffle, so {matched} cannot"):
            call()


@pytest.mark.parametrize(
    ("wrap", "drop_last", "cause"),
    [
        (iter, False, "give the DataLoader itself"),
        (lambda x: tqdm(x, disable=True), False, "give the DataLoader itself"),
        (lambda x: x, True, "drops its last images"),
    ],
)
def test_a_loader_that_would_not_give_an_answer_for_each_image_is_refused(wrap, drop_last, cause):
    with pytest.raises(PyrosetError, match=cause):
        as_samples(wrap(DataLoader(torch.rand(4, 8, 8), batch_size=3, drop_last=drop_last)))
