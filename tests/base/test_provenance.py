import subprocess

from pyroset.base import provenance


def test_the_fingerprint_follows_the_source(tmp_path):
    def of(name, text):
        (tmp_path / name / "deeper").mkdir(parents=True)
        (tmp_path / name / "deeper/a.py").write_text(text)
        return provenance.fingerprint(tmp_path / name)

    assert of("first", "x = 1") == of("moved", "x = 1") != of("edited", "x = 2")


def test_the_commit_is_named_and_uncommitted_code_is_marked(tmp_path):
    def git(*arguments):
        command = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    commit = provenance.commit.__wrapped__
    assert commit(tmp_path) is None
    git("init")
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    (tmp_path / "a report.md").touch()
    assert commit(tmp_path) == git("rev-parse", "--short", "HEAD")
    (tmp_path / "pyroset").mkdir()
    (tmp_path / "pyroset/new.py").touch()
    assert commit(tmp_path) == git("rev-parse", "--short", "HEAD") + "-modified"
