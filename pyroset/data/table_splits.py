"""Which columns of a table hold the splits."""

from pyroset.base.errors import PyrosetError
from pyroset.data.folder_names import UNUSED, role, words
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.table_labels import LABEL_KEYS
from pyroset.data.tables import MISSING, TRUTH, Column, Table, titles

_SURE_KEYS = ("split", "partition")
_LIKELY_WORDS = {*_SURE_KEYS, "splits", "subset", "set", "usage", "phase", "dataset"}
_FLAG_WORDS = {"is", "in", "for", "flag", "mask"}
_REMEDY = f"name the column of splits with --split-by, or give --split-by {NO_SPLITS}"


def read_splits(table: Table, reading: Reading, labels: Column | None) -> tuple[list[Column], list[str]]:
    """The columns that speak of splits, and each row's split, or ""."""
    columns = [x for x in table.columns if x is not labels and x.key not in LABEL_KEYS]
    flags = [x for x in columns if _is_split_flag(x, has_labels=labels is not None)]
    named = [x for x in columns if x not in flags and _names_splits(x)]
    if reading.split_by == NO_SPLITS:
        return [*named, *flags], [""] * len(table.lines)
    if reading.split_by is not None:
        column = table.named(reading.split_by)
        is_flag = column.is_flag and role(column.title).split
        return [column], _from_flags([column]) if is_flag else _from_names(table, column)
    if named := [x for x in named if x.key == "split"] or named:
        first, *others = (_from_names(table, column) for column in named)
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


def _is_split_flag(column: Column, *, has_labels: bool) -> bool:
    """`is_test` is. A bare `train` could be a one-hot class, unless the labels are elsewhere."""
    split, rest = role(column.title)
    return split not in ("", UNUSED) and set(rest) <= _FLAG_WORDS and bool(rest or has_labels) and column.is_flag


def _names_splits(column: Column) -> bool:
    """A `status` of `valid` does not, nor a `vehicle` of `train` and `bus`."""
    if column.key in _SURE_KEYS:
        return any(column.cells)
    cells = set(column.cells) - MISSING
    is_likely = not _LIKELY_WORDS.isdisjoint(words(column.title))
    if not is_likely and not any("train" in cell.lower() or "test" in cell.lower() for cell in cells):
        return False
    roles = list(map(role, cells))
    splits = {split for split, rest in roles if split and (is_likely or len(cells) < 10 or not rest)}
    plain = {split for split, rest in roles if split and not rest}
    are_all = bool(roles) and all(x.split for x in roles)
    return {"train"} < (splits if are_all or is_likely else plain) or (are_all and (is_likely or bool(plain - {"val"})))


def _from_names(table: Table, column: Column) -> list[str]:
    splits = {cell: role(cell).split for cell in set(column.cells)}
    for line, cell in zip(table.lines, column.cells, strict=True):
        if cell not in MISSING and not splits[cell]:
            raise PyrosetError(
                f"{table.path}, line {line}: split must be train, val or test, and {column.title} is {cell!r}; "
                f"correct it, {_REMEDY}"
            )
    return [splits[cell] for cell in column.cells]


def _from_flags(flags: list[Column]) -> list[str]:
    """A row that is marked for two splits is held out."""
    marked = {role(column.title).split: column.cells for column in flags}
    unmarked = "train" if "train" not in marked else UNUSED if "test" in marked else "test"
    order = [split for split in ("test", "val", "train") if split in marked]
    rows = range(len(flags[0].cells))
    return [next((x for x in order if TRUTH[marked[x][row].casefold()]), unmarked) for row in rows]
