"""Which columns of a table hold the splits."""

from pyroset.base.errors import PyrosetError
from pyroset.data.folder_names import UNUSED, role, words
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.table_labels import LABEL_KEYS, missing_marks
from pyroset.data.tables import MISSING, TRUTH, Column, Table, titles

_SURE_KEYS = ("split", "partition")
_LIKELY_WORDS = {*_SURE_KEYS, "splits", "subset", "set", "usage", "phase", "dataset"}
_FLAG_WORDS = {"is", "in", "for", "flag", "mask", "use", "used"}
_REMEDY = f"name the column of splits with --split-by, or give --split-by {NO_SPLITS}"


def read_splits(table: Table, reading: Reading, labels: Column | None) -> tuple[list[Column], list[str]]:
    """The columns that speak of splits, and each row's split, or ""."""
    columns = [x for x in table.columns if x is not labels and (labels or x.key not in LABEL_KEYS)]
    flags = [x for x in columns if _is_split_flag(x, has_labels=labels is not None)]
    named = [x for x in columns if x not in flags and _names_splits(x)]
    if reading.split_by == NO_SPLITS:
        return [*named, *flags], [""] * len(table.lines)
    if reading.split_by is not None:
        column = table.named(reading.split_by)[0]
        is_flag = column.is_flag and len(_splits_in(column.title)) == 1
        return [column], _from_flags([column]) if is_flag else _from_names(table, column, reading)
    if named := [x for x in named if x.key == "split"] or named:
        first, *others = (_from_names(table, column, reading) for column in named)
        if any(splits != first for splits in others):
            raise PyrosetError(f"{table.path}: the splits could be in any of {titles(named)}; {_REMEDY}")
        return [*named, *flags], first
    splits = _from_flags(flags) if flags else [""] * len(table.lines)
    if len(flags) == 1 and "valid" in words(flags[0].title) and 2 * splits.count("val") > len(splits):
        if splits.count("val") == len(splits):
            return flags, [""] * len(splits)
        raise PyrosetError(
            f"{table.path}: {flags[0].title} is true for most rows, so it may not mean validation; {_REMEDY}"
        )
    return flags, splits


def _splits_in(title: str) -> set[str]:
    """Those that it names, if it says no more than `is_test` does."""
    return (
        {role(x).split for x in words(title)} - {"", UNUSED} if set(role(title).other_words) <= _FLAG_WORDS else set()
    )


def _is_split_flag(column: Column, *, has_labels: bool) -> bool:
    """A bare `train` could be a one-hot class, unless the labels are elsewhere."""
    is_plain = has_labels or bool(role(column.title).other_words)
    return len(_splits_in(column.title)) == 1 and is_plain and column.is_flag


def _names_splits(column: Column) -> bool:
    """A `status` of `valid` does not, nor a `vehicle` of `train` and `bus`. `train_test` must, whatever it holds."""
    cells, own = set(column.cells) - MISSING, _splits_in(column.title)
    if column.key in _SURE_KEYS or len(own) > 1 or (own and len(cells) <= 2 and not column.is_flag):
        return bool(cells)
    is_likely = not _LIKELY_WORDS.isdisjoint(words(column.title))
    if not is_likely and not any(word in cell.lower() for cell in cells for word in ("train", "val", "test")):
        return False
    roles = list(map(role, cells))
    splits, plain = {x.split for x in roles} - {""}, {split for split, rest in roles if split and not rest}
    are_all = bool(roles) and all(x.split for x in roles)
    if is_likely:
        return are_all or bool(plain) or {"train"} < splits
    is_status = {cell.casefold() for cell in cells} <= {"valid", "validate", "dev"}
    return {"train"} < (splits if are_all and len(cells) < 10 else plain) or (are_all and bool(plain) and not is_status)


def _from_names(table: Table, column: Column, reading: Reading) -> list[str]:
    splits = {cell: role(cell).split for cell in set(column.cells)}
    for line, cell in zip(table.lines, column.cells, strict=True):
        if not splits[cell] and cell not in missing_marks(reading):
            raise PyrosetError(
                f"{table.path}, line {line}: split must be train, val or test, and {column.title} is {cell!r}; "
                f"write those names in it, or give --split-by with another column or {NO_SPLITS}"
            )
    return [splits[cell] for cell in column.cells]


def _from_flags(flags: list[Column]) -> list[str]:
    """A row that is marked for two splits is held out."""
    marked = {role(column.title).split: column.cells for column in flags}
    unmarked = "train" if "train" not in marked else UNUSED if "test" in marked else "test"
    order = [split for split in ("test", "val", "train") if split in marked]
    rows = range(len(flags[0].cells))
    return [next((x for x in order if TRUTH[marked[x][row].casefold()]), unmarked) for row in rows]
