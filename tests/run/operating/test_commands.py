"""`status`, `logs` and `cancel`, with real jobs on this machine."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.run.operating import scenario
from tests.run.runner.local import ANNEAL, PHASE, wait_until

ROOT = Path(__file__).parents[3]


def jobs(project, *arguments):
    return project.jobmatrix("status", "--format", "json", *arguments).json["jobs"]


def test_a_sweep_is_watched_cancelled_in_part_and_resumed(project):
    def jobmatrix(*arguments):
        result = project.jobmatrix(*arguments)
        return result.status, result.err + result.out

    project.define(scenario.TRAINER, phases=scenario.PHASES, local={"restarts": 2})
    scenario.operate_a_sweep(jobmatrix, project.directory, "local")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status"], "nothing has been submitted from this directory"),
        (["status", "nowhere"], '"nowhere" is not a submission\'s directory'),
        (["logs", ".", "x"], "no job has been submitted in"),
        (["cancel", ""], '"" is not a submission\'s directory'),
    ],
)
def test_what_is_no_submission_is_refused(jobmatrix, arguments, message):
    result = jobmatrix(*arguments)
    assert result.status == 2
    assert message in result.err


def test_cancel_leaves_another_submission_of_the_same_spec_alone(project, monkeypatch):
    project.define(phases=[PHASE, ANNEAL])
    project.write("hold-at", 2)
    project.start()
    first = project.submission.directory
    name, _ = project.start()

    assert 'did you mean "t--box"' in project.jobmatrix("cancel", first, "t-box").err
    assert project.jobmatrix("cancel", first, name).status == 0
    assert [job["state"] for job in jobs(project, first)] == ["cancelled", "cancelled"]
    wait_until(lambda: jobs(project)[0]["step"] == 2, "the latest submission's job")
    assert [job["state"] for job in jobs(project)] == ["running", "waiting"]
    assert "Nothing to cancel" in project.jobmatrix("cancel", first).err

    monkeypatch.setenv("COLUMNS", "60")
    table = project.jobmatrix("status").out.splitlines()[2:]
    assert max(map(len, table)) <= 60
    assert table[-1] == "To follow the jobs: jobmatrix status --watch"


@pytest.mark.slow
def test_a_trainer_that_cannot_be_told_to_save_is_not_waited_for(project):
    project.define(local={"restarts": 2, "save_time": "1h"})
    project.write("hold-at", 2)
    project.start()
    wait_until(lambda: jobs(project)[0]["saved_step"] == 2, "the checkpoint to be noticed")
    assert 0 <= jobs(project)[0]["checkpoint_age_s"] < 120
    result = project.jobmatrix("cancel", project.submission.directory)
    assert "t--box: cancelled, with step 2 saved" in result.out


@pytest.mark.slow
def test_a_moved_run_is_one_job_whose_log_has_both_parts(project):
    project.define()
    project.write("quit-at", 2)
    assert project.run().status == 1
    assert project.resume("--nodes", "2").status == 0
    [job] = jobs(project)
    assert (job["name"], job["state"]) == ("t--box_2x1x2x2", "completed")
    assert project.jobmatrix("logs", "t--box", "--follow").out.count("loss=") == 4
    report = project.jobmatrix("report", project.submission.logs, "--format", "json")
    assert [job["status"] for job in report.json["jobs"]] == ["moved", "completed"]
    assert report.status == 0


@pytest.mark.slow
def test_waiting_on_a_terminal_draws_bars_and_ends_the_log_for_report(project):
    project.define(scenario.TRAINER)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "matrix", "submit", "spec.yaml", "--on", "local", "--wait"]
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "LANG": "C.UTF-8"}
    process = subprocess.Popen(command, stdout=terminal, env=variables)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # the terminal closes with the process
        while chunk := os.read(screen, 4096):
            shown += chunk
            if b"2/4" in shown:
                project.write("go-0.1", "")
    os.close(screen)
    assert process.wait() == 0
    assert "━" in shown.decode()
    assert "1 job: 1 completed." in shown.decode()
    assert b"jobmatrix: step=" not in shown
    assert project.log().endswith(": COMPLETED\n")


def test_a_mistyped_submission_is_shown_whole_with_the_likely_one(project):
    project.define()
    project.run()
    right = project.submission.directory
    for typed in (f"{right}x", right.name):
        for result in (project.jobmatrix("status", typed), project.submit("--resume", typed)):
            assert result.status == 2
            assert typed in result.err
            assert f"did you mean {right}?" in result.err
    assert f"the latest from this directory is {right}" in project.jobmatrix("cancel", "t--box").err


def test_resuming_the_wrong_folder_writes_no_record(project):
    project.define()
    project.run()
    right = project.submission.directory
    records = sorted(project.directory.rglob(".jobmatrix-run.json"))
    assert f"such as {right}" in project.submit("--resume", right.parent).err
    for wrong in (project.root, project.directory):
        assert "holds no run" in project.submit("--resume", wrong).err
    assert sorted(project.directory.rglob(".jobmatrix-run.json")) == records
    assert jobs(project, right)[0]["state"] == "completed"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("exit 3", "it ended with exit status 3"),
        ("trian", "it ended with exit status 127 (a command or file was not found)"),
        ("kill -9 $PPID", "its runner was killed by signal 9"),
    ],
)
def test_status_says_in_words_why_a_job_failed(project, script, reason):
    project.define(script)
    assert project.run().status == 1
    assert jobs(project)[0]["reason"] == reason
