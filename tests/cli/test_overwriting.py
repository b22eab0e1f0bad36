from pathlib import Path

import pytest

from tests.run.logs.samples import training


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("report --junit a.log b.log", "a.log"),
        ("report b.log --junit tests.xml", "tests.xml"),
        ("report b.log --plot photo.png", "photo.png"),
        ("plan gpt2 --plot logo.svg", "logo.svg"),
        ("render bert -o ci.yml", "ci.yml"),
        ("init -o mine.yaml", "mine.yaml"),
        ("init -o new.yaml", "jobmatrix.schema.json"),
        ("import b.log -o mine.yaml", "mine.yaml"),
    ],
)
@pytest.mark.parametrize("data", [b"<testsuites name='mine'/>\n", b"\x89PNG\xff\x00"])
def test_a_users_file_is_never_replaced(jobmatrix, write, command, name, data):
    write("b.log", training([3, 2]))
    Path(name).write_bytes(data)
    result = jobmatrix(*command.split())
    assert (result.status, Path(name).read_bytes()) == (2, data)
    assert result.err.startswith(f"{name}:")


def test_an_empty_file_is_used_unless_it_is_a_log(jobmatrix, write):
    write("b.log", training([3, 2]))
    jobmatrix("report", "--junit", write("a.log", ""), "b.log")
    jobmatrix("report", "--junit", write("tmp.1234", ""), "b.log")
    assert (Path("a.log").read_text(), "<testsuites" in Path("tmp.1234").read_text()) == ("", True)


def test_a_report_replaces_an_earlier_one(jobmatrix, write):
    for name in ("first", "second"):
        jobmatrix("report", write(f"{name}.log", training([3, 2])), "--junit", "report.xml")
    assert "second" in Path("report.xml").read_text()
