"""The command line. Commands import what they need when they run, so that --help is instant."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from typing import Any

import click

from pyroset import __version__
from pyroset.base.errors import PyrosetError, PyrosetWarning
from pyroset.cli.compare import compare
from pyroset.cli.diagnose import diagnose
from pyroset.cli.evaluate import evaluate
from pyroset.cli.fit import fit
from pyroset.cli.predict import predict
from pyroset.cli.report import report
from pyroset.cli.suggest import suggest


def _say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(message, sys.stderr)  # above any progress bar


class _Notes(logging.Handler):
    """Says each note once: a comparison would repeat them for every seed."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.said:
            self.said.add(message)
            _say(message)


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        logger, handler = logging.getLogger("pyroset"), _Notes()
        level, logger.propagate = logger.level, False
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        if threading.current_thread() is threading.main_thread():  # a kill then cleans up as Ctrl-C does
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", PyrosetWarning)
                warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
                return super().invoke(ctx)
        except PyrosetError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from error
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = True


@click.group(
    cls=_Group,
    commands=[fit, predict, evaluate, compare, diagnose, report, suggest],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
)
@click.version_option(__version__, prog_name="pyroset")
def main() -> None:
    """An image classifier that knows when to say "unknown", and how sure it is.

    Try `pyroset fit` for a demo, or `pyroset fit photos/` on a folder with a subfolder for each class.
    """
