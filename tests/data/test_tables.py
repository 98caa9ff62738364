import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError
from pyroset.data.location import Location
from pyroset.data.tables import as_text, read_table
from tests.data.folders import save_tree


def load(folder, content):
    save_tree(folder, "in/é 1.png", "in/2.png")
    (folder / "list.CSV").write_bytes(content.encode() if isinstance(content, str) else content)
    return Location.of(str(folder / "list.CSV"), None, None, None).load()


@pytest.mark.parametrize(
    "content",
    [
        "path,label\nin/é 1.png,cat\nin/2.png,dog\n",
        "\ufeffPath;LABEL\r\nin\\é 1.png;cat\r\n;\r\nin\\2.png;dog\r\n\r\n",
        "sep=;\nlabel;note;filename\ncat;a, b;in/e\u0301 1.png\ndog;;in/2.png",
        'My photos,,\n,,\n"path", "label",\n"in/é 1.png", " cat ",\n"in/2.png", "dog",\n',
        "path\tlabel\rin/é 1.png\tcat\rin/2.png\tdog\r",
        'note;path;label\n"two\nlines, ""quoted""";in/é 1.png;cat\n12" long;in/2.png;dog\n',
    ],
    ids=["clean", "excel", "other columns", "title and quotes", "tabs", "a note of two lines"],
)
def test_a_spreadsheet_s_csv_reads_like_a_clean_one(tmp_path, content):
    images = load(tmp_path, content).train
    assert images.names() == [str(tmp_path / "in/é 1.png"), str(tmp_path / "in/2.png")]
    assert images.labels.tolist() == ["cat", "dog"]


def test_a_split_column(tmp_path):
    data = load(tmp_path, "path,label,split\nin/é 1.png,cat,Test\nin/2.png,dog,\n")
    assert (data.train.labels.tolist(), data.part("test").labels.tolist()) == (["dog"], ["cat"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("in/2.png,dog\n", "needs a header row"),
        ("path,label\n", "holds no images"),
        ("path,label\nin/é 1.png,cat\n".encode("cp1252"), "CSV UTF-8"),
        ("path,label\nin/2.png,dog,brown\n", "line 2: more cells"),
        ('path,label\nin/2.png,dog\nin/2.png,"dog\nin/2.png,dog\n', "line 3: a quote opens and is not closed"),
        ('path,label\n2,"dog\n2,dog\n2,"dog\n2,dog\n', "line 2: a quote opens"),
        ('path,label,note\nin/2.png,dog,"big\nin/2.png,dog,12"\n', "line 2: a quote opens"),
        ('id,label\n2,"\n2,dog\n2,"\n', "line 2: a quote opens"),
        pytest.param('path,label\n2,"dog\n' + "2,dog\n" * 30_000, "line 2: a quote opens", id="a long table"),
        ("path,label,split\nin/2.png,dog,later\n", "line 2: split must be"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(PyrosetError, match=message):
        load(tmp_path, content)


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.ods", "labels.parquet", "export.json"])
def test_a_table_in_another_format_is_to_be_saved_as_csv(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK")
    with pytest.raises(PyrosetError, match=f"{name}.*CSV"):
        Location(str(tmp_path / name)).load()


@given(names=st.lists(st.text("=+-@'\",;aé1", min_size=1), max_size=5))
def test_names_are_never_formulas_and_come_back_unchanged(tmp_path_factory, names):
    assert not any(as_text(name).startswith(tuple("=+-@")) for name in names)
    path = tmp_path_factory.getbasetemp() / "names.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path"], *([as_text(name)] for name in names)])
    assert read_table(path, ["path"], ["label"]).columns[0].cells == names
