"""The examples in the README and the docs, and how they are run.

A code block with a `title` is written to that file. In a `console` block, each line that starts
with `$ ` is run, and must print what follows it. A line of `...` stands for any lines. A command
must exit with 0, unless `$ echo $?` follows and shows another status.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from matrix.cli.main import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d+)\n)?", re.MULTILINE)
_STARTS_JOBS = re.compile(r"^\$ jobmatrix (submit|tune)\b(?!.*--dry-run)", re.MULTILINE)


@dataclass
class Example:
    command: str
    shown: str
    status: int


def starts_jobs(page):
    """Whether a page's examples train something, which needs PyTorch and takes a while."""
    return bool(_STARTS_JOBS.search(page.read_text(encoding="utf-8")))


def copy_examples(directory):
    """Put the shipped examples where the pages expect them: in their folders, and at the top."""
    for folder in ("examples", "out"):
        shutil.copytree(ROOT / folder, directory / folder)
    shutil.copytree(ROOT / "examples", directory, dirs_exist_ok=True)


def examples_of(page):
    """Yield a page's commands in order. Each file is written when the page comes to it."""
    for language, title, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body, encoding="utf-8")
        if language == "console":
            for command, shown, status in _COMMAND.findall(body):
                yield Example(command, shown, int(status or 0))


def run_command(command):
    """Return a command's exit status and all its output."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "cd":
        os.chdir(*arguments)
        return 0, ""
    if program != "jobmatrix":
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-c", command], text=True, **streams)
        return done.returncode, done.stdout
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = run(arguments)
    return status, output.buffer.getvalue().decode()


def matches(shown, actual):
    lines = [
        r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line) + r" *\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), actual)
