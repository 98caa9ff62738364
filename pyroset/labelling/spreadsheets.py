"""What a spreadsheet makes of a class's name. That must not found a new class."""

import math
import re
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta

from pyroset.base.errors import PyrosetError
from pyroset.data.names import DROP, UNKNOWN, check_spellings, class_name, normal_form
from pyroset.data.tables import MAYBE_MISSING, MISSING, TRUTH

_MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]r|mrz|mrt", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu", "jul|juil|lug"),
    *("aug|aoû|ago", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_DAY_ZERO = date(1899, 12, 30)


def as_meant(label: str, classes: set[str]) -> str:
    """Empty for no label. Capitals and leading zeros are put back, and what has lost more than those is refused."""

    def plain(name: str) -> str:
        number = re.fullmatch(r"0*([0-9]+)(?:,0+)?", name := normal_form(name))
        return number[1] if number else name.encode(errors="backslashreplace").decode().casefold()

    if label in classes or (label := class_name(label)) in classes:
        return label
    if label in MISSING:
        return ""
    matches = sorted(name for name in {*classes, UNKNOWN, DROP} if plain(name) == plain(label))
    if len(matches) > 1:
        raise PyrosetError(f"the label {label!r} could be the class {matches[0]!r} or {matches[1]!r}")
    if matches:
        return matches[0]
    if label in MAYBE_MISSING or is_error_value(label):
        raise PyrosetError(f"{label!r} could be a new class or no label; clear it, or give the class another name")
    if old := sorted(name for name in classes if _is_rewritten(name, label)):
        raise PyrosetError(
            f"the label {label!r} could be a spreadsheet's rewriting of the class {old[0]!r}; format the column as "
            "text and type that again, or add a word to it if it is a new class"
        )
    check_spellings([label], classes)
    return label


def is_error_value(cell: str) -> bool:
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]|Err:[0-9]+", cell))


def _is_rewritten(name: str, label: str) -> bool:
    is_garbled = name.encode(errors="ignore").decode("cp1252", "ignore") == label  # as café is, to cafÃ©
    is_translated = name.casefold() in ("true", "false") and label.isupper() and len(label) > 3
    is_translated = is_translated and TRUTH.get(label.casefold()) is TRUTH[name.casefold()]
    return is_garbled or is_translated or _is_same_number(name, label) or _is_same_date(name, label)


def _is_same_number(name: str, label: str) -> bool:
    """As 1.10 and 1,1, or 50% and 0.5. Scientific notation keeps three digits or more."""
    tolerance = 5e-3 if "e+" in label.casefold() else 1e-14
    return any(math.isclose(x, y, rel_tol=tolerance) for x in _numbers(name) for y in _numbers(label))


def _numbers(text: str) -> list[float]:
    """With a comma or a point before the decimals, or between the thousands."""
    numbers, digits = [], text.strip("%$€£ ")
    for reading in (digits.replace(",", "."), re.sub(r"[,. ](?=[0-9]{3}\b)", "", digits)):
        with suppress(ValueError):
            if re.fullmatch(r"[-+.0-9eE]+", reading):
                numbers.append(float(reading) / (100 if text.endswith("%") else 1))
    if fraction := re.fullmatch(r"([0-9]{1,9})/([1-9][0-9]{0,8})", text):
        numbers.append(int(fraction[1]) / int(fraction[2]))
    return numbers


def _is_same_date(name: str, label: str) -> bool:
    """As 1-2 and 02-Jan, 1/2/2026 or that day's serial number; SEPT2 and 2-Sep; 1:30 and 01:30:00."""
    if re.fullmatch(r"[34][0-9]{4}", label):
        label = str(_DAY_ZERO + timedelta(int(label)))
    label = re.sub(r" 0?0:00(:00)?$", "", label)
    old, new = _date_parts(name), _date_parts(label)
    is_date = re.search(r"[^\W\d]|:|^[0-9]{4}\W\d+\W|\W\d+\W(20)?[2-9][0-9]$", label)
    shapes = {re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", text)) for text in (name, label)}
    return bool(is_date) and len(shapes) == 2 and 2 <= old.total() <= new.total() <= 3 and old <= new


def _date_parts(text: str) -> Counter[int]:
    """Empty if it has any word but a month."""
    parts = Counter[int]()
    for part in re.findall(r"[0-9]{1,4}|[^\W\d_]+", re.sub(r" ?[ap]m$|[年月日]", " ", text.casefold())):
        months = [n for n, month in enumerate(_MONTHS, 1) if re.fullmatch(rf"({month})\w{{0,2}}", part)]
        if not months and not part.isdecimal():
            return Counter()
        parts[months[0] if months else int(part) % 100] += 1
    return parts
