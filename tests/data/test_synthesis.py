import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset.base.torch_state import seeded
from pyroset.data.synthesis import MIXES, SYMMETRIES, Synthesiser, jitter
from tests.synthetic import bars, speckles


def fitted(images, labels, classes):
    with seeded(0):
        return Synthesiser.fit(torch.tensor(images[..., None]), labels, classes, lambda x: x.flatten(1).float())


def test_a_turn_is_a_negative_only_where_it_changes_what_the_image_is():
    assert fitted(speckles(400), torch.zeros(400, dtype=torch.int64), 1).label_preserving == tuple(SYMMETRIES)
    # A quarter turn makes one class of bars into the other: a valid image, but not an example of its class.
    two = fitted(bars(400, classes=("across", "down"))[0], torch.arange(400) % 2, 2)
    assert "quarter turn" in two.label_changing
    assert (
        "mirror" not in fitted(bars(400, classes=("across",))[0], torch.zeros(400, dtype=torch.int64), 1).label_changing
    )


def test_blur_does_not_give_a_negative_away():
    def sharpness(pixels):
        return pixels.float().diff(dim=2).abs().mean((1, 2, 3))

    with seeded(0):
        pixels = torch.tensor(speckles(2000, size=16)[..., None])
        synthesiser = Synthesiser(1, label_changing=tuple(SYMMETRIES))
        made, outputs = synthesiser.negatives(pixels, torch.zeros(2000, dtype=torch.int64))
        cut = (sharpness(pixels).mean() + sharpness(jitter(pixels)).mean()) / 2
        turned = sharpness(made[outputs <= len(SYMMETRIES)])
    assert 0.35 < (turned > cut).float().mean() < 0.65


@given(count=st.integers(1, 20), classes=st.integers(1, 4), shape=st.sampled_from([(5,), (8, 8, 1), (8, 12, 3)]))
def test_negatives_keep_their_form_and_never_get_a_known_label(count, classes, shape):
    with seeded(count):
        values = (
            torch.randn(count, *shape) if len(shape) == 1 else torch.randint(256, (count, *shape), dtype=torch.uint8)
        )
        labels = torch.arange(count) % classes
        synthesiser = Synthesiser.fit(values, labels, classes, lambda x: x.flatten(1).float())
        made, outputs = synthesiser.negatives(values, labels)
    assert (made.shape, made.dtype) == (values.shape, values.dtype)
    assert classes <= outputs.min() <= outputs.max() < synthesiser.n_targets - 1
    assert synthesiser.n_targets == classes * (1 + len(synthesiser.label_changing)) + len(MIXES) + 1
