import subprocess

from pyroset.base import provenance


def test_the_fingerprint_follows_the_source_of_the_packages_asked_for(monkeypatch):
    def fingerprints():
        return [provenance.fingerprint.__wrapped__(*packages) for packages in ((), ("base", "data"), ("encoders",))]

    before = fingerprints()
    monkeypatch.setitem(provenance._SOURCE, "data/images.py", b"edited")
    assert [x == y for x, y in zip(before, fingerprints(), strict=True)] == [False, False, True]


def test_a_checkout_that_has_changed_since_the_import_does_not_claim_the_result(monkeypatch):
    monkeypatch.setattr(provenance, "commit", lambda _: "abc1234")
    assert provenance.versions()["commit"] == "abc1234"
    monkeypatch.setattr(provenance, "read_source", lambda _: {"pulled.py": b""})
    assert set(provenance.versions()) & {"commit", "source"} == {"source"}


def test_the_commit_is_named_and_uncommitted_code_is_marked(tmp_path):
    def git(*arguments):
        command = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    commit = provenance.commit
    assert commit(tmp_path) is None
    git("init")
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    (tmp_path / "a report.md").touch()
    assert commit(tmp_path) == git("rev-parse", "--short", "HEAD")
    (tmp_path / "pyroset").mkdir()
    (tmp_path / "pyroset/new.py").touch()
    assert commit(tmp_path) == git("rev-parse", "--short", "HEAD") + "-modified"
