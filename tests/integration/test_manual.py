"""Run the examples of the pages that start jobs, on this machine with the real trainer."""

import os
import re
import sys
import time
from pathlib import Path

import pytest

from tests.integration.slurm.cluster import PATIENCE_S
from tests.manual import PAGES, copy_examples, examples_of, matches, run_command, starts_jobs

SHOWN_HOME = "/home/you"
SUBMISSION = re.compile(r"\d{8}-\d{6}-\w+")
ONLY_LOOKS = ("jobmatrix status", "jobmatrix logs")


def without_numbers(text):
    """Hide what differs from one run to the next: ids, times, speeds, and so column widths."""
    text = re.sub(r"\d[\d,.:]*(e-?\d+)?(\s?(ms|s|m|h|k|M)\b)?", "N", SUBMISSION.sub("0", text))
    return re.sub(r"(?m)^ +| +$", "", re.sub(r" +", " ", text))


@pytest.mark.parametrize("page", filter(starts_jobs, PAGES), ids=lambda page: page.name)
def test_examples_show_real_output(page, require, tmp_path, monkeypatch):
    require("torchrun")
    copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    printed = [""]

    def shows_its_output(example):
        command = example.command.replace(SHOWN_HOME, "~").replace(" ~/", f" {tmp_path}/")
        command = SUBMISSION.sub(lambda _: SUBMISSION.findall("".join(printed))[-1], command)
        status, actual = run_command(command)
        printed.append(actual.replace(str(tmp_path), SHOWN_HOME))
        is_same = matches(without_numbers(example.shown), without_numbers(printed[-1]))
        return is_same and status == example.status

    for example in examples_of(page):
        assert example.shown.strip() != "...", f"$ {example.command} shows none of its output"
        if example.command.startswith(ONLY_LOOKS):  # as a user would, look until it is so
            deadline = time.monotonic() + PATIENCE_S
            while not shows_its_output(example):
                assert time.monotonic() < deadline, f"$ {example.command}\n{printed[-1]}"
                time.sleep(1)
        else:
            assert shows_its_output(example), f"$ {example.command}\n{printed[-1]}"
