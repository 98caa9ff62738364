"""What keeps a report tied to the code that made it."""

import pytest

from experiments import output


def test_resume_reuses_a_step_only_for_the_same_code_and_data(monkeypatch):
    steps = iter(range(9))

    def step():
        monkeypatch.setattr(output, "_steps", set())  # as in a new run
        return output.resumable("step", lambda: next(steps))

    monkeypatch.setattr("sys.argv", ["script"])
    assert [step(), step()] == [0, 1]
    monkeypatch.setattr("sys.argv", ["script", "--resume"])
    assert step() == 1
    monkeypatch.setattr(output, "_CODE", "other code")
    assert [step(), step()] == [2, 2]
    monkeypatch.setenv("PYROSET_DATA", "elsewhere")
    assert step() == 3
    monkeypatch.setattr("sys.argv", ["another script", "--resume"])
    assert step() == 4


def test_no_step_resumes_from_another(monkeypatch):
    monkeypatch.setattr("sys.argv", ["script", "--resume"])
    assert [output.resumable(f"EuroSAT 7{x}3", lambda x=x: x) for x in "/-"] == ["/", "-"]
    with pytest.raises(ValueError, match="two steps"):
        output.resumable("EuroSAT 7/3", list)


def test_a_footer_names_the_commit(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "REPORTS", tmp_path)
    monkeypatch.setitem(output._VERSIONS, "commit", "abc1234")
    output.publish("page", "Title", ["Text."], {})
    assert "commit abc1234" in (tmp_path / "page.md").read_text(encoding="utf-8").splitlines()[-1]
