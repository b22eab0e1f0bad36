"""Hangs, hopeless failures and changes to the code, with real jobs on this machine."""

import subprocess

import pytest

from tests.run.runner.local import ANNEAL, PHASE, TRAINER, endings

pytestmark = pytest.mark.slow


def status(project):
    return project.jobmatrix("status", "--format", "json").json


def commit(project):
    git = "git init -q && git add t.sh && git -c user.name=t -c user.email=t@t.test commit -qm t"
    subprocess.run(["sh", "-c", git], cwd=project.directory, check=True)


def test_a_hang_without_restarts_fails_the_job_and_is_named(project):
    project.define(variables={"JOBMATRIX_HANG_S": "2"})
    project.write("hold-at", 2)
    assert project.run().status == 1
    assert "no step and no checkpoint" in status(project)["jobs"][0]["reason"]


def test_a_long_save_is_not_a_hang(project):
    saves = 'for _ in {1..80}; do echo >>"$CHECKPOINT_DIR/shard"; sleep 0.1; done'
    script = f"echo 'jobmatrix: step=1'\n{saves}\n{TRAINER}"
    project.define(script, variables={"JOBMATRIX_HANG_S": "5"})
    assert project.run().status == 0


def test_a_trainer_that_goes_on_with_a_diverged_loss_is_stopped_for_good(project):
    script = "for step in {1..60}; do echo jobmatrix: step=$step loss=nan; done; sleep 600"
    project.define(script, phases=[{**PHASE, "steps": 100}], local={"restarts": 3})
    assert project.run().status == 1
    assert [ending[2] for ending in endings(project.log())] == ["stop"]
    assert "the loss has diverged" in status(project)["jobs"][0]["reason"]


def test_a_job_without_room_for_a_checkpoint_does_not_start(project):
    project.define(variables={"JOBMATRIX_CHECKPOINT_GIB": str(10**9)}, local={"restarts": 3})
    assert project.run().status == 1
    assert project.steps() == []
    assert "a checkpoint takes about" in status(project)["jobs"][0]["reason"]


@pytest.mark.parametrize("is_committed", [False, True])
def test_status_and_report_show_that_the_code_changed(project, is_committed):
    project.define()
    commit(project)
    project.write("quit-at", 2)
    project.run()
    assert status(project)["code_changes"] == []
    project.write("t.sh", f"{TRAINER}# mended\n")
    if is_committed:
        commit(project)
    assert project.resume().status == 0
    [change] = status(project)["code_changes"]
    assert change.endswith("at step 2")
    assert ("the commit changed" in change) == is_committed
    report = project.jobmatrix("report", project.submission.logs)
    assert change in " ".join((report.out + report.err).split())


def test_an_edit_cannot_reach_a_queued_job_that_has_a_snapshot(project):
    hold = project.directory / "hold"
    script = f"while [[ -e '{hold}' ]]; do sleep 0.05; done\n{TRAINER}"
    project.define(script, phases=[PHASE, ANNEAL], launch={"snapshot": True})
    commit(project)
    hold.touch()
    project.start()
    project.write("t.sh", "exit 1")
    hold.unlink()
    assert project.wait() == ["COMPLETED", "COMPLETED"]
    assert status(project)["code_changes"] == []


def test_a_snapshot_that_would_lack_the_trainer_is_refused(project):
    project.define(launch={"snapshot": True})
    assert "is not in one" in project.submit().err
    subprocess.run(["git", "init", "-q"], cwd=project.directory, check=True)
    assert "git add t.sh" in project.submit().err
    assert not project.submissions
