"""Run the examples in the docs. `UPDATE_DOCS=1` rewrites those that show all their output."""

import os
import re

import pytest
from typer.main import get_command

from matrix.cli.main import COMMANDS, build_app
from tests.conftest import ROOT
from tests.manual import BLOCK, PAGES, copy_examples, examples_of, matches, run_command, starts_jobs

QUICK_PAGES = [page for page in PAGES if not starts_jobs(page)]


@pytest.mark.parametrize("page", QUICK_PAGES, ids=lambda page: page.name)
def test_examples_show_real_output(page, tmp_path, monkeypatch):
    copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    for example in examples_of(page):
        command, shown = example.command, example.shown
        status, actual = run_command(command)
        assert status == example.status, f"$ {command}\n{actual}"
        assert shown.strip() != "...", f"$ {command} shows none of its output"
        if os.environ.get("UPDATE_DOCS") and "...\n" not in shown:
            text = page.read_text(encoding="utf-8")
            text = text.replace(f"$ {command}\n{shown}", f"$ {command}\n{actual}", 1)
            page.write_text(text, encoding="utf-8")
        else:
            assert matches(shown, actual), f"$ {command}\n{actual}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_flag_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    missing = [
        f"{name} {option.opts[0]}"
        for name, command in get_command(build_app()).commands.items()
        for option in command.params
        if option.opts[0].startswith("-") and not any(flag in manual for flag in option.opts)
    ]
    assert missing == []


def test_the_table_of_commands_has_every_command():
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    table = page[: page.index("\n## ")]
    assert sorted(re.findall(r"^\| \[?`(\w+)", table, re.MULTILINE)) == sorted(COMMANDS)
