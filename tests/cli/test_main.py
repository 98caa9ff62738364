import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyroset


def modules_after(code, *arguments):
    """The packages that a new process has imported once it has run `code`."""
    program = f"import sys; sys.path.insert(0, {str(Path(pyroset.__file__).parents[1])!r})\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_needs_no_torch():
    code = "from pyroset.cli import main\nfor x in ['-h', *main.commands]: main([x, '--help'], standalone_mode=False)"
    assert modules_after(code) & {"click", "torch", "numpy"} == {"click"}


@pytest.mark.usefixtures("new")
def test_predicting_needs_neither_pyro_arviz_nor_matplotlib(robust_run):
    code = (
        "import pyroset; from pyroset.cli import main\n"
        "pyroset.load(sys.argv[1]).predict(['new/0.png'])\n"
        "main(['predict', sys.argv[1], 'new'], standalone_mode=False)"
    )
    assert modules_after(code, robust_run) & {"torch", "pyro", "arviz", "matplotlib", "distributed"} == {"torch"}


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit --guide magic", 2, "guide must be one of"),
        ("fit --encoder magic", 2, "encoder must be"),
        ("fit --device gpu", 2, "cuda:N"),
        ("fit --device cuda:99", 1, "cuda:99 is not available"),
        ("fit --draws 1", 2, "draws must be"),
        ("fit --reject-rate 5", 2, "--reject-rate"),
        ("fit --option guide.magic=1", 2, "KEY one of"),
        ("fit --from run", 2, "goes together"),
        ("fit --from run --labels a.csv --encoder none", 2, "none of its settings"),
        ("fit --from run --labels a.csv --unknown odd", 2, "give DATA again"),
        ("compare --option nuts.chains=2", 2, "not a setting of any guide"),
        ("predict run", 2, "INPUT"),
        ("predict run . --workers 2 --scheduler tcp://127.0.0.1:1", 2, "not both"),
        ("suggest run . --out a.txt", 2, ".csv"),
        ("suggest run . --groups --count 5", 2, "no --count"),
        ("audit run --out a.txt", 2, ".csv"),
        ("audit .", 1, "not a run's folder"),
        ("review . --port 0", 1, "not a run's folder"),
        ("fit nowhere", 1, "nowhere: no such file or folder"),
        ("fit .", 1, "holds no images"),
        ("fit --from . --labels a.csv", 1, "not a run's folder"),
        ("evaluate .", 1, "no such model file"),
    ],
)
def test_misuse_exits_2_and_failure_1_with_nothing_on_standard_output(cli, command, code, message):
    result = cli(*command.split(), code=code)
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]
    assert not result.stdout
    assert not list(Path().iterdir())


@pytest.mark.usefixtures("new")
def test_on_windows_output_is_utf8_and_globs_are_left_to_us(robust_run):
    """Windows is played by its code page, and by an `os.name` that only click sees."""
    Path("new/0.png").rename("new/猫.png")
    Path("new/notes.txt").touch()
    code = (
        "import os, types, click.core; from pyroset.cli import main\n"
        "click.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'}); main()"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(Path(pyroset.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", code, "predict", robust_run, "new/*"], capture_output=True, env=environment
    )
    sources = [line.partition(",")[0] for line in done.stdout.decode("utf-8").splitlines()[1:]]
    assert sources == [str(Path("new", f"{name}.png")) for name in (*range(1, 8), "猫")]
