import pytest

from pyroset import PyrosetError
from pyroset.labelling.spreadsheets import as_meant

REWRITTEN = [
    *[("1.10", x) for x in ("1,1", "1.1", "01. Okt", "01.10.2026")],
    *[("1-2", x) for x in ("2-Jan", "1/2/2026", "2026-01-02", "1/2/26", "46024")],
    ("SEPT2", "2-Sep"),
    ("MARCH1", "01-Mar"),
    ("2024-01-05", "05/01/2024"),
    ("1:30", "1:30:00 AM"),
    ("2E10", "2.00E+10"),
    ("4006381333931", "4,00638E+12"),
    ("50%", "0.5"),
    ("1,000", "1000"),
    ("+1", "1"),
    ("1/2", "0.5"),
    ("1-2", "2026-01-02 00:00:00"),
    ("1-2", "1月2日"),
    ("True", "WAHR"),
    ("café", "cafÃ©"),
]


@pytest.mark.parametrize(("name", "label"), REWRITTEN)
def test_a_spreadsheet_s_rewriting_founds_no_class(name, label):
    with pytest.raises(PyrosetError, match="a spreadsheet's rewriting of the class"):
        as_meant(label, {name, "cat"})
    assert as_meant(label, {"cat"}) == label
    assert as_meant(label, {name, label}) == label


@pytest.mark.parametrize(
    ("name", "label"),
    [("1.10", "1.11"), ("1-2", "2-1"), ("1.2", "1.2.3"), ("3-1", "marble 1"), ("2024-01-05", "2024-05-01"), ("1", "2")],
)
def test_a_new_class_that_only_looks_alike_is_one(name, label):
    assert as_meant(label, {name}) == label


@pytest.mark.parametrize(
    ("name", "label"),
    [("007", "7,0"), ("cat's ear", "Cat\u2019s\xa0ear"), ("true", "TRUE"), ("NA", "NA"), ("1", "1.0")],
)
def test_what_can_be_put_back_is(name, label):
    assert as_meant(label, {name, "dog"}) == name


@pytest.mark.parametrize("label", ["NA", "null", "#NAME?"])
def test_a_mark_that_could_mean_no_label_is_refused(label):
    with pytest.raises(PyrosetError, match="could be a new class or no label"):
        as_meant(label, {"cat"})


def test_another_way_to_write_a_class_founds_none():
    with pytest.raises(PyrosetError, match="differ only in how they are written"):
        as_meant("sea_lion", {"sea lion"})
