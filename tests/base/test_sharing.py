import pytest

from pyroset.base.sharing import short_names, without_paths


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("/home/Doe, Jane/OneDrive - Acme/cat/1 (2).png", ".../1 (2).png"),
        ("skipped /a/b c/1.png: not an image, as in Birds/Robin", "skipped .../1.png: not an image, as in Birds/Robin"),
        ("both /a/b/1.png and '/c/d/2.png' (/e/f/)", "both .../1.png and '.../2.png' (.../f/)"),
        (r"C:\Users\Jane Doe\1.png and \\server\share\2.png", ".../1.png and .../2.png"),
        ("timm:local-dir:/models/vit", "timm:local-dir:.../vit"),
        ("/data/bars.npz:images[3]", ".../bars.npz:images[3]"),
        (
            "pyroset calibrate /a/run field/new '/b c/d' --out=/e/f runs/g",
            "pyroset calibrate .../run field/new '.../d' --out=.../f runs/g",
        ),
    ],
)
def test_a_path_keeps_its_last_name(text, shared):
    assert without_paths({"warnings": [text, 1]}) == {"warnings": [shared, 1]}


@pytest.mark.parametrize(
    "text", ["hf:facebook/dinov2-small", "https://example.org/a/b", "a / b / c", "photos/cat/1.png", "</b>x</i>", "1/2"]
)
def test_other_text_is_left_alone(text):
    assert without_paths(text) == text


def test_short_names_tell_files_apart():
    assert short_names(["/a/b/1.png", "/c/2.png", "d/3.png"]) == [".../1.png", ".../2.png", "d/3.png"]
    assert short_names(["/a/hole/1.png", "/a/knot/1.png"]) == [".../hole/1.png", ".../knot/1.png"]
