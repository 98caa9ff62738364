"""The command line. Commands import what they need when they run, so that --help is instant."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from functools import partial
from typing import Any

import click

from pyroset import __version__
from pyroset.base.errors import PyrosetError, PyrosetWarning
from pyroset.cli.deploying import export, serve
from pyroset.cli.fit import fit
from pyroset.cli.inspect import inspect
from pyroset.cli.labelling import audit, review, suggest
from pyroset.cli.measuring import compare, diagnose, evaluate, report
from pyroset.cli.using import calibrate, explain, predict, survey

_COMMANDS_BY_TASK = {
    "Fit and use a model": [inspect, fit, predict, survey, explain, calibrate],
    "Measure and compare": [evaluate, compare, diagnose, report],
    "Improve the labels": [review, suggest, audit],
    "Deploy": [export, serve],
}


def _say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(message, sys.stderr)  # above any progress bar


class _Notes(logging.Handler):
    """Says each note once: a comparison would repeat them for every seed."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.seen:
            self.seen.add(message)
            _say(message)


def _stop_as_on_ctrl_c(ctx: click.Context) -> None:
    """A kill or a closed terminal then cleans up too. A signal that is ignored, as under nohup, stays so."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:
            ctx.call_on_close(partial(signal.signal, number, signal.signal(number, signal.default_int_handler)))


class _Group(click.Group):
    def main(self, args: Any = None, *rest: Any, **options: Any) -> Any:  # type: ignore[override]
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # Windows would redirect in cp1252, and a name may be any bytes
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        if args is None and os.name == "nt":  # click would expand these, but quoted globs too, which we read ourselves
            args = [os.path.expandvars(os.path.expanduser(argument)) for argument in sys.argv[1:]]
        options["windows_expand_args"] = False
        return super().main(args, *rest, **options)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for task, commands in _COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(f"{x.name:{width}}", x.get_short_help_str(100)) for x in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("pyroset"), _Notes()
        level, logger.propagate = logger.level, False
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        _stop_as_on_ctrl_c(ctx)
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
    commands=[command for commands in _COMMANDS_BY_TASK.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
)
@click.version_option(__version__, prog_name="pyroset")
def main() -> None:
    """An image classifier that knows when to say "unknown", and how sure it is.

    Try `pyroset fit` for a demo, or `pyroset fit photos/` on a folder with a subfolder for each class.
    """
