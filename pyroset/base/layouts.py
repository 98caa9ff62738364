"""The files that make up each kind of result, as docs/formats.md lists them."""

from pathlib import Path
from typing import NamedTuple


class Layout(NamedTuple):
    name: str
    patterns: tuple[str, ...]
    """Globs. Within a subfolder they only serve to find what was written with no record, as by releases 0.1 and 0.2."""
    marker: str = ""
    signature: bytes = b""
    """What the file `marker` holds in every release, and another program's file of that name does not."""

    def is_in(self, folder: Path) -> bool:
        return (folder / self.marker).is_file() and self.signature in (folder / self.marker).read_bytes()

    def covers(self, name: str) -> bool:
        return any(name.partition("/")[0] == pattern.partition("/")[0] for pattern in self.patterns)

    def names_in(self, folder: Path) -> set[str]:
        return {x.relative_to(folder).as_posix() for pattern in self.patterns for x in folder.glob(pattern)}


_FIGURES = """
    fig2-missed-classes-[1-3] fig3-confident-misses-[1-3] fig4a-missed-entropy-[1-3] fig4b-caught-entropy-[1-3]
    fig4c-known-entropy scores roc oscr reliability confusion training *_head-trace *_head-rank
    ranking quality-fit-time quality-speed fidelity-*-head entropy-known entropy-unknown-[1-3]
"""
_DIAGNOSTICS = ("diagnostics.json", "reference.json", "*_head.nc", "*_head_chains.nc", "*_head_reference.nc")
_OF_FIT = "run.json model.safetensors metrics.json results.npz splits.npz chains.npz training.npz field.npz"
_FIGURE_FILES = [f"figures/{name}.{kind}" for name in _FIGURES.split() for kind in ("png", "pdf")]

REPORT = Layout("report", ("report.html", *_FIGURE_FILES), "report.html")
DIAGNOSTICS = Layout("diagnostics", tuple(f"diagnostics/{name}" for name in _DIAGNOSTICS))
EVALUATED = Layout("evaluation", ("evaluated.npz",), "evaluated.npz")
_LATER = (*REPORT.patterns, *DIAGNOSTICS.patterns, *EVALUATED.patterns)
RUN = Layout("run", (*_OF_FIT.split(), *_LATER), "run.json", b'"seen_kinds"')
PROGRESS = Layout("progress", ("progress/plan.json", "progress/seed-*.json"), "progress/plan.json", b'"first_seed"')
COMPARISON = Layout("comparison", ("comparison.json", "comparison.csv"), "comparison.json", b'"headline_sets"')
EXPLANATION = Layout(
    "explanation",
    ("explanation.html", "explanation.csv", "heat_maps.npy", "regions.csv", "maps/[0-9][0-9][0-9][0-9]-*.png"),
    "explanation.html",
    "· pyroset</title>".encode(),
)
