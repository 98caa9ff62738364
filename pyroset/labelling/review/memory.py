"""What the page remembers of a run besides its labels, in review.json. Every tab shares it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json, write_json

_FILE, _N_DIGITS = "review.json", 10


class Memory:
    def __init__(self, folder: Path, ancestors: Sequence[Path]) -> None:
        """A run that is reviewed for the first time has the digits of its nearest ancestor that was."""
        self._path = folder / _FILE
        self._digits: list[str | None] = [None] * _N_DIGITS
        self.unselected = set[str]()
        """The fingerprints of the images that were taken out of their group's selection."""
        if source := next((x for x in (folder, *ancestors) if (x / _FILE).is_file()), None):
            with suppress(PyrosetError, LookupError, TypeError):  # it holds no label, so a damaged one starts afresh
                saved = read_json(source / _FILE)
                self._digits, self.unselected = saved["digits"], set(saved["unselected"] if source == folder else [])

    def digits(self, classes: Sequence[str]) -> list[str | None]:
        """The class of each digit key. It keeps its key for as long as it exists, and a free key goes to the next."""
        waiting = (x for x in classes if x not in self._digits)
        if (digits := [x if x in classes else next(waiting, None) for x in self._digits]) != self._digits:
            self._digits = digits
            self._save()
        return digits

    def select(self, changes: Mapping[str, bool]) -> None:
        self.unselected = {key for key in (*self.unselected, *changes) if not changes.get(key)}
        self._save()

    def _save(self) -> None:
        write_json(self._path, {"digits": self._digits, "unselected": sorted(self.unselected)})
