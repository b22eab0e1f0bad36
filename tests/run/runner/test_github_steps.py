"""A generated workflow's steps, started as GitHub's runner does it, with jobs on this machine."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.run.runner.local import ANNEAL, PATIENCE_S, PHASE, TRAINER
from tests.workflows import WORKFLOW, commit, steps_of

pytestmark = pytest.mark.slow

# A job runs from a copy of the repository, so the files that steer it are named in full.
STEERED = TRAINER.replace("hold-at", "~/hold-at").replace("quit-at", "~/quit-at")


class Attempt:
    """One attempt of one run of the workflow."""

    def __init__(self, project, run_id=1, attempt=1, runs="*", resume="", accept="false"):
        self.steps = steps_of((project.directory / WORKFLOW).read_text())
        temporary = Path(tempfile.mkdtemp(dir=project.directory))
        self.summary_file = temporary / "summary"
        self.variables = {
            "RUNNER_TEMP": str(temporary),
            "RUNNER_TRACKING_ID": "github_1",
            "GITHUB_STEP_SUMMARY": str(self.summary_file),
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_RUN_ATTEMPT": str(attempt),
            "JOBMATRIX_RUNS": runs,
            "JOBMATRIX_RESUME": str(resume),
            "JOBMATRIX_ACCEPT_CHANGES": accept,
        }
        self.log = ""

    def start(self, script):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = os.environ | self.variables
        return subprocess.Popen(["bash", "-ec", script], env=environment, text=True, **streams)

    def call(self, script):
        process = self.start(script)
        self.log += process.communicate(timeout=PATIENCE_S)[0]
        return process.returncode

    def step(self, name):
        return self.call(self.steps[name]["run"])

    def submit(self):
        return (
            self.step("List the jobs") or self.step("List what they launch") or self.step("Submit")
        )

    def summary(self):
        assert self.step("Write the summary") == 0, self.log
        return self.summary_file.read_text()


def define(project, script=STEERED, **keys):
    project.define(script, **{"phases": [PHASE, ANNEAL], **keys})
    flags = ("--format", "github", "--on", "local", "-o", WORKFLOW)
    result = project.jobmatrix("render", "spec.yaml", *flags)
    assert result.status == 0, result.err
    project.write(".gitignore", "runs*\ntmp*\n*-at\n")
    commit(project.directory)


def test_a_rerun_submits_only_what_failed(project):
    define(project)
    project.write("quit-at", 5)
    first = Attempt(project)
    assert (first.submit(), first.step("Follow")) == (0, 1), first.log
    assert "### Not finished: 1 of 2 jobs did not complete" in first.summary()
    assert "::warning title=Report::" in first.log

    second = Attempt(project, attempt=2)
    assert (second.submit(), second.step("Follow")) == (0, 0), second.log
    assert "### Finished: 2 of 2 jobs completed" in second.summary()
    assert "::warning" not in second.log
    assert project.steps() == [1, 2, 3, 4, 5, 6]


def test_a_later_workflow_resumes_only_with_the_changes_accepted(project):
    define(project, phases=[PHASE])
    project.write("quit-at", 2)
    first = Attempt(project)
    assert (first.submit(), first.step("Follow")) == (0, 1), first.log

    define(project, phases=[{**PHASE, "lr": 0.2}])
    resume = f" {project.submission.directory} "
    refused = Attempt(project, run_id=2, resume=resume)
    assert refused.submit() == 1
    assert "accept_changes" in refused.log
    accepted = Attempt(project, run_id=3, resume=resume, accept="true")
    assert (accepted.submit(), accepted.step("Follow")) == (0, 0), accepted.log
    assert [line[4] for line in project.trace()] == ["0.1", "0.1", "0.2", "0.2"]


def test_jobs_outlive_githubs_time_and_only_their_own_workflow_cancels_them(project):
    define(project)
    project.write("hold-at", 2)
    first = Attempt(project)
    assert first.submit() == 0, first.log
    project.wait_for_step(2)
    assert first.call(first.steps["Follow"]["run"].replace("7140", "0")) == 1
    assert "have not finished, and are left running" in first.log
    assert "### Not finished: 2 of 2 jobs are left running" in first.summary()
    assert "::warning title=Not finished::" in first.log
    assert "runs 100%25/t/workflow-1" in first.log

    second = Attempt(project, attempt=2)
    assert (second.submit(), second.step("Cancel the jobs")) == (1, 0), second.log
    assert "still queued or running" in second.log
    assert "2 of 2 jobs are left running" in second.summary()

    follower = first.start(first.steps["Follow"]["run"])
    follower.stdout.readline()
    follower.send_signal(signal.SIGINT)
    follower.communicate(timeout=PATIENCE_S)
    assert [state.word for state in project.states()] == ["RUNNING", "PENDING"]
    assert first.step("Cancel the jobs") == 0, first.log
    assert project.wait() == ["CANCELLED", "CANCELLED"]


def test_it_neither_follows_nor_cancels_another_workflows_run_in_the_same_directory(project):
    define(project, f"[[ $SEED == 1 ]] || HOME=/none\n{STEERED}", variables={"SEED": [1, 2]})
    project.write("hold-at", 2)
    first = Attempt(project, runs="t--box_seed1")
    assert first.submit() == 0, first.log
    second = Attempt(project, run_id=2, runs="t--box_seed2", resume=project.submission.directory)
    assert (second.submit(), second.step("Follow")) == (0, 0), second.log
    assert second.step("Cancel the jobs") == 0
    states = [state.word for state in project.states()]
    assert states == ["RUNNING", "PENDING", "COMPLETED", "COMPLETED"]
    assert "2 of 4 jobs are left running" in second.summary()


def test_a_cancelled_workflow_lets_its_trainer_save(project):
    trainer = """trap 'echo 3 >"$CHECKPOINT_DIR/step"; exit' USR1
echo 1 >"$CHECKPOINT_DIR/step"; while :; do sleep 0.05; done"""
    define(project, trainer, local={"restarts": 2})
    attempt = Attempt(project)
    assert attempt.submit() == 0, attempt.log
    project.wait_for_step(1)
    assert attempt.step("Cancel the jobs") == 0, attempt.log
    assert (project.path() / "step").read_text() == "3\n"
    assert attempt.summary().count("| CANCELLED") == 2


def test_a_job_gets_neither_the_inputs_nor_the_mark_by_which_github_kills(project):
    define(project, f'env >"$CHECKPOINT_DIR/env"\n{STEERED}', phases=[PHASE], nodes=(1, 2))
    attempt = Attempt(project, runs="t--box, t--box")
    assert (attempt.submit(), attempt.step("Follow")) == (0, 0), attempt.log
    names = {line.split("=")[0] for line in (project.path() / "env").read_text().splitlines()}
    assert names & {"RUNNER_TRACKING_ID", "JOBMATRIX_RUNS", "GITHUB_RUN_ID"} == {"GITHUB_RUN_ID"}
    assert len(project.queued()) == 1
    assert "error" not in attempt.summary()  # the runs that were not picked are not missing


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"runs": " "}, "the input `runs` is empty"),
        (
            {"runs": "$(touch pwned)"},
            "no job is called $(touch; pick runs by their first jobs (t--",
        ),
        ({"runs": "t--box_*"}, "continues an earlier job; fill in `resume`"),
        ({"resume": "/no/such"}, "/no/such is not a submission's directory"),
    ],
)
def test_a_wrong_input_submits_nothing(project, inputs, message):
    define(project)
    attempt = Attempt(project, **inputs)
    assert attempt.submit() == 2
    assert message in attempt.log
    assert attempt.step("Cancel the jobs") == 0
    assert attempt.summary() == "### Nothing was submitted\n\n"
    assert not project.root.exists()
