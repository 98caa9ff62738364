"""What each diagnostic hands to the reader: tables of text, and findings that say what to do."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Section:
    tables: list[dict[str, Any]] = field(default_factory=list)
    findings: list[dict[str, str]] = field(default_factory=list)

    def table(self, title: str, header: list[str], rows: list[list[str]]) -> None:
        if rows:
            self.tables.append({"title": title, "header": header, "rows": rows})

    def ok(self, text: str, advice: str = "") -> None:
        self.findings.append({"level": "ok", "text": text, "advice": advice})

    def note(self, text: str, advice: str = "") -> None:
        """Something to know, which is neither a pass nor a failure of this run."""
        self.findings.append({"level": "note", "text": text, "advice": advice})

    def warning(self, text: str, advice: str) -> None:
        self.findings.append({"level": "warning", "text": text, "advice": advice})


def cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
