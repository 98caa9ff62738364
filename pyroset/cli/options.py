"""Options that several commands share."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyroset.base.errors import PyrosetError

if TYPE_CHECKING:
    from pyroset.base.ownership import NamedFile
    from pyroset.data.samples import Samples

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
GUIDES = "dropout, meanfield, laplace, sgld, swag, ensemble, map or nuts"
RATE = click.FloatRange(0, 1, min_open=True, max_open=True)


def _all(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _check_device(context: click.Context, option: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?|mps", name):
        raise click.BadParameter(f"{name!r} is not auto, cpu, cuda, cuda:N or mps")
    return name


device = click.option(
    "--device",
    default="auto",
    callback=_check_device,
    metavar="NAME",
    help="Where to compute: auto, cpu, cuda, cuda:N or mps.",
)
rate = click.option(
    "--reject-rate",
    "rate",
    type=RATE,
    metavar="R",
    help="The share of known images that may be rejected.  [default: the model's]",
)
port = click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 takes any that is free.")
data_dir = click.option(
    "--data-dir", metavar="PATH", help="Where built-in data lies.  [default: $PYROSET_DATA, else the cache]"
)
HOW_TO_READ = ("class_depth", "label_column", "path_column", "split_by", "missing")
path_column = click.option(
    "--path-column", metavar="NAME", help="The column of a table that names the files. FOLDER/FILE joins two."
)
reading = _all(
    click.option(
        "--class-depth",
        type=click.IntRange(1, 20),
        metavar="N",
        help="How many levels of folders name a class; 2 gives Birds/Robin. Give it if fit doubts that they are "
        "classes.  [default: 1]",
    ),
    click.option("--label-column", metavar="NAME", help="The column of a table, or the array, that holds the labels."),
    path_column,
    click.option(
        "--split-by", metavar="NAME", help="The column that holds the splits. none ignores the data's splits."
    ),
    click.option(
        "--missing", metavar="TEXT", help="The label that means no class, such as NA. '' makes every name a class."
    ),
    data_dir,
)
extra_images = _all(
    click.option("--unknown", metavar="PATH", help="Negatives: images that belong to no class."),
    click.option(
        "--unlabeled",
        metavar="PATH",
        help="A pool of images as the model will meet them. It learns the unknowns there.",
    ),
)
cluster = _all(
    click.option("--workers", type=click.IntRange(1, 256), metavar="N", help="Use this many local Dask workers."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster."),
)
boxes = click.option(
    "--boxes", metavar="PATH", help="The objects in the images, as COCO, YOLO, Pascal VOC or a CSV gives them."
)
detector = click.option(
    "--detector", metavar="NAME", help="Find the objects first: detr, or a detector of transformers by its name."
)
fitting = _all(
    click.option("--set-guide", metavar="G", help="Another guide for the set head."),
    click.option("--recipe", default="robust", type=click.Choice(["robust", "paper"]), help="paper needs negatives."),
    click.option(
        "--encoder",
        default="auto",
        metavar="NAME",
        help="auto, autoencoder, supervised, timm:NAME, hf:NAME or none. + joins pretrained ones.",
    ),
    extra_images,
    click.option(
        "--words",
        type=PATH,
        metavar="FILE",
        help="A CSV of class,description, and perhaps parent. The class unknown describes what belongs to none.",
    ),
    click.option("--draws", default=100, help="Posterior draws to freeze."),
    click.option(
        "--reject-rate",
        type=RATE,
        metavar="R",
        help="The share of known images that may be rejected.  [default: 0.01 to 0.05, by the number of images]",
    ),
    click.option("--seed", default=0, help="The seed of the splits and of training."),
    click.option(
        "--option", "options", multiple=True, metavar="KEY=VALUE", help="A finer setting, such as guide.prior_scale=2."
    ),
    reading,
    device,
)


def take_location_options(choices: dict[str, Any]) -> dict[str, Any]:
    """Remove from a command's options, and return, those that are arguments of `Location.of`."""
    return {name: choices.pop(name) for name in ("unknown", "unlabeled", "data_dir", *HOW_TO_READ)}


def read_words(choices: dict[str, Any]) -> None:
    """Put what the file says in place of its path, among a command's options."""
    from pyroset.training.words import Words

    choices["words"] = Words.read(choices["words"]) if choices["words"] else Words()


@contextmanager
def as_misuse() -> Iterator[None]:
    """A bad setting is a mistake on the command line, with exit code 2."""
    try:
        yield
    except PyrosetError as error:
        failure = click.ClickException(str(error))
        failure.exit_code = 2  # type: ignore[misc]
        raise failure from error


def read_objects(
    run: Path, inputs: Sequence[str], boxes: str | None, detector: str | None, path_column: str | None = None
) -> tuple["Samples", "Samples"]:
    """The images; and the rows to predict on, which are any boxes in them. A `detector` has yet to find its own."""
    if boxes is not None and detector is not None:
        raise click.UsageError("give --boxes or --detector, not both")
    from pyroset.data.boxes.sets import boxes_in
    from pyroset.data.sources import read_inputs
    from pyroset.model.storage import has_boxes

    images = read_inputs(inputs, path_column, boxes=boxes is None and detector is None and has_boxes(run))
    return images.uncropped(), images if boxes is None else boxes_in(boxes, images)


def require_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise click.UsageError("give --workers or --scheduler, not both")
    if scheduler == "":
        raise click.UsageError("--scheduler is empty; give an address such as tcp://HOST:8786")


def new_label_table(out: Path | None, default: str) -> "NamedFile":
    from pyroset.base.files import unused_path
    from pyroset.base.ownership import NamedFile

    out = out or unused_path(Path(default))
    if out.suffix.lower() != ".csv":
        raise click.UsageError("--out must end in .csv")
    if out.exists():
        raise PyrosetError(f"{out} exists and may hold labels; name another file with --out")
    return NamedFile(out)


def require_serve_extra() -> None:
    if not all(map(find_spec, ("fastapi", "filelock", "prometheus_client", "python_multipart", "uvicorn"))):
        raise PyrosetError('this command needs an extra: pip install ".[serve]"')


def command_line() -> str:
    return shlex.join(["pyroset", *click.get_current_context().meta["arguments"]])
