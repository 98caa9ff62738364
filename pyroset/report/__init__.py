"""Reports: one self-contained page, and its figures as files, drawn from saved results alone."""

from pathlib import Path

from jinja2 import UndefinedError

from pyroset.base import layouts
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.ownership import require_unchanged
from pyroset.report.comparison import comparison_page
from pyroset.report.page import publish
from pyroset.report.run import run_page
from pyroset.runs.run import RECORD_FILE


def write_report(folder: Path) -> Path:
    """Write report.html and figures/ into the folder of a run or a comparison, and return the former."""
    for marker, page in ((RECORD_FILE, run_page), ("comparison.json", comparison_page)):
        if (folder / marker).is_file():
            require_unchanged(folder, layouts.REPORT)
            try:
                return publish(page(folder), folder)
            except (KeyError, UndefinedError) as error:
                raise PyrosetError(f"the results saved in {folder} are incomplete: {first_line(error)}") from error
    raise PyrosetError(f"{folder} is not the folder of a run or a comparison: no {RECORD_FILE} or comparison.json")
