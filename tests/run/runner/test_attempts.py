"""Restarts, signals and verdicts, with real jobs on this machine."""

import os
import re
import signal

import pytest

from matrix.run.runner.backends.local import JOB_MARK, JobFiles
from matrix.run.runner.processes import marked_processes
from matrix.run.runner.system import read_json
from tests.run.runner.local import ANNEAL, PHASE, endings, wait_until

# Each attempt saves two more steps.
ADVANCE = 'echo $((JOBMATRIX_SAVED_STEP + 2)) >"$CHECKPOINT_DIR/step"'
RESTARTS = {"restarts": 3}
MEGATRON = {"trainer": "megatron", "training": {"precision": "fp32", "attention": "eager"}}
TRACKER = '"$CHECKPOINT_DIR/latest_checkpointed_iteration.txt"'


def supervisor_of(project):
    job_id = project.queued()[0].job_id
    return next(p.pid for p in marked_processes(JOB_MARK, job_id) if b"supervise" in p.command)


def test_an_early_exit_and_a_crash_are_restarted_to_the_end(project):
    phases = [{**PHASE, "steps": 6}, ANNEAL]
    project.define(f"{ADVANCE}; ((JOBMATRIX_SAVED_STEP != 2))", phases=phases, local=RESTARTS)
    result = project.run()
    assert result.status == 0, result.out
    assert endings(result.out) == [
        ("exit-0", "2", "restart"),
        ("exit-1", "4", "restart"),
        ("exit-0", "6", "finished"),
        ("exit-0", "8", "finished"),
    ]
    assert re.search(r"jobmatrix report \S.*/logs --spec spec.yaml\n$", result.out)
    attempts = [(a.phase, a.number, a.start_step, a.outcome) for a in project.record().attempts]
    assert attempts == [
        ("main", 1, 0, "exit-0"),
        ("main", 2, 2, "exit-1"),
        ("main", 3, 4, "exit-0"),
        ("anneal", 1, 6, "exit-0"),
    ]


@pytest.mark.parametrize(
    ("trainer", "restarts", "why"),
    [
        ("true", 3, "two attempts in a row saved nothing new, at step 0 of 9"),
        (ADVANCE, 1, "it used up its 1 restarts, at step 4 of 9"),
    ],
)
def test_a_job_that_gives_up_fails_and_the_next_phase_never_starts(project, trainer, restarts, why):
    project.define(trainer, phases=[{**PHASE, "steps": 9}, ANNEAL], local={"restarts": restarts})
    result = project.run()
    assert (result.status, why in result.out) == (1, True)
    assert project.wait() == ["FAILED", "CANCELLED"]


def test_a_cancelled_job_stays_so_and_leaves_no_process(project):
    project.define(f"{ADVANCE}; sleep 600", phases=[PHASE, ANNEAL], local=RESTARTS)
    project.start()
    project.wait_for_step(2)
    assert project.cancel() == ["CANCELLED", "CANCELLED"]
    assert endings(project.log()) == [("cancelled", "2", "stop")]


def test_a_job_whose_process_is_killed_takes_its_trainer_along(project):
    project.define(f"{ADVANCE}; sleep 600")
    project.start()
    project.wait_for_step(2)
    files = JobFiles(project.submission, project.queued()[0].job_id)
    os.kill(read_json(files.path("state"))["pid"], signal.SIGKILL)
    assert project.wait() == ["FAILED"]


RANK = """\
import os, pathlib, signal, sys, time
def save(*_):
    os.write(1, f"{role} told\\n".encode())
    pathlib.Path(os.environ["CHECKPOINT_DIR"], "step").write_text("4")
    os.kill(loader, signal.SIGKILL)
    sys.exit()
signal.signal(signal.SIGUSR1, save)
role = "rank" if (loader := os.fork()) else "loader"
os.write(1, f"{role} ready\\n".encode())
time.sleep(600)
"""


def test_the_signal_reaches_each_rank_and_nothing_else(project):
    project.write("rank.py", RANK)
    project.define("python3 rank.py; true", gpus=2, local=RESTARTS)
    project.start()
    wait_until(lambda: project.log().count("ready") == 4, "the ranks")
    os.kill(supervisor_of(project), signal.SIGUSR1)
    assert project.wait() == ["COMPLETED"]
    assert re.findall(r"(\w+) told", project.log()) == ["rank", "rank"]


def test_a_trainer_that_ignores_the_signal_is_restarted_before_the_limit(project):
    trainer = f"{ADVANCE}; ((JOBMATRIX_SAVED_STEP)) || sleep 600"
    project.define(trainer, local=RESTARTS, launch={"setup": ["export JOBMATRIX_SAVE_S=0"]})
    project.start()
    project.wait_for_step(2)
    os.kill(supervisor_of(project), signal.SIGUSR1)
    assert project.wait() == ["COMPLETED"]
    assert endings(project.log()) == [("time-limit", "2", "restart"), ("exit-0", "4", "finished")]


def test_an_attempt_that_is_ended_during_setup_is_restarted(project):
    setup = ["test -e tried || { touch tried; sleep 600; }"]
    project.define(local=RESTARTS, launch={"setup": setup})
    project.start()
    wait_until((project.directory / "tried").exists, "setup")
    JobFiles(project.submission, project.queued()[0].job_id).end("time-limit")
    assert project.wait() == ["COMPLETED"]
    assert endings(project.log()) == [("time-limit", "0", "restart"), ("exit-0", "4", "finished")]


def test_a_job_that_is_cancelled_during_setup_has_not_crashed(project):
    project.define(launch={"setup": ["touch tried; sleep 600"]})
    project.start()
    wait_until((project.directory / "tried").exists, "setup")
    assert project.cancel() == ["CANCELLED"]
    [job] = project.jobmatrix("report", project.submission.logs, "--format", "json").json["jobs"]
    assert (job["status"], job["cause"]) == ("unfinished", None)


def test_a_check_that_ends_with_its_attempt_blames_no_node(project, monkeypatch):
    project.write("nvidia-smi", "#!/bin/sh\ntest -e tried && exec echo 'GPU 0:'\n>tried; sleep 600")
    (project.directory / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.directory), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    project.define(local={**RESTARTS, "gpu_request": "gpus-per-node"})
    project.start()
    wait_until((project.directory / "tried").exists, "the check")
    JobFiles(project.submission, project.queued()[0].job_id).end("time-limit")
    assert project.wait() == ["COMPLETED"]
    assert "bad-node" not in project.log()


def test_setup_is_one_shell_with_the_command(project):
    setup = ["plain='a b'", "ulimit -n 321", "mkdir in; cd in", "trap 'echo cleaned up' EXIT"]
    launch = {"command": 'bash ../t.sh "$plain"', "setup": setup, "progress": None}
    project.define('echo "got $1, $(ulimit -n), ${PWD##*/}"', launch=launch)
    assert re.search(r"got a b, 321, in\n(.*\n)+.*cleaned up", project.run().out)


def test_a_failed_setup_line_fails_the_job_at_once(project):
    project.define(local=RESTARTS, launch={"setup": ["(exit 3)"]})
    result = project.run()
    assert (result.status, "ended with status 3" in result.out, project.steps()) == (1, True, [])


@pytest.mark.parametrize(
    ("trainer", "status", "said"),
    [
        ("true", 0, "did not show its global batch"),
        (f"echo 3 >{TRACKER}", 1, "it ended with step 3 of 4 saved"),
        (f"echo 4 >{TRACKER}", 0, "COMPLETED"),
        (f"echo 4 >{TRACKER}; exit 1", 1, "FAILED"),
        (f"echo 5 >{TRACKER}", 1, "step 5 is saved, which is past the last"),
        ("echo ' iteration 1/ 4 |'; echo ' iteration 2/ 4 |'", 1, "it ended after step 2 of 4"),
        (f"echo 2 >{TRACKER}; echo ' iteration 4/ 4 |'", 0, "COMPLETED"),
    ],
)
def test_green_means_trained(project, trainer, status, said):
    project.define(trainer, launch={"progress": None}, **MEGATRON)
    result = project.run()
    assert (result.status, said in result.out) == (status, True), result.out


def test_a_last_checkpoint_counts_only_once_an_attempt_ends_cleanly(project):
    project.define('echo 4 >"$CHECKPOINT_DIR/step"; exit 1', local=RESTARTS)
    assert "at step 4 of 4, but no attempt ended cleanly" in project.run().out
    assert not project.record().phases[0].finished


@pytest.mark.parametrize("restarts", [0, 3])
def test_a_phase_that_counts_from_0_does_not_take_another_s_checkpoint(project, restarts):
    phases = [PHASE, {**PHASE, "name": "long", "steps": 6}]
    project.define(phases=phases, local={"restarts": restarts})
    result = project.run()
    assert (result.status, "step 4 is another phase's" in result.out) == (1, True), result.out


@pytest.mark.parametrize("ending", ["; echo done", " 2>&1 | tee out.txt"])
def test_a_script_cannot_hide_its_trainer_s_crash(project, ending):
    project.write("train.py", "raise RuntimeError('CUDA out of memory')")
    project.write("run.sub", f"#!/bin/bash\npython3 train.py{ending}\n")
    project.define(launch={"command": None, "progress": None, "launcher": "single"})
    result = project.run()
    assert (result.status, "ended=failed-step" in result.out) == (1, True), result.out


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("jobmatrix: step=1 global_batch=4", "global batch is 4, but the plan's is 8"),
        ("jobmatrix: step=1 world_size=2", "world size is 2, but the plan's is 1"),
        ("jobmatrix: step=1 lr=0.5", "learning rate is 0.5, but the plan's is 0.1"),
    ],
)
def test_a_trainer_that_contradicts_the_plan_is_stopped_for_good(project, line, said):
    project.define(f"echo {line}; sleep 600", local=RESTARTS)
    result = project.run()
    assert (result.status, said in result.out) == (1, True)
    assert [ending[2] for ending in endings(result.out)] == ["stop"]


def test_variables_that_no_longer_give_the_batch_stop_the_job_before_it_trains(project):
    project.write("gpus", 1)
    project.define(gpus=2, launch={"setup": ["export GPUS_PER_NODE=$(cat gpus)"]})
    result = project.run()
    assert (result.status, project.steps()) == (1, [])
    assert "a global batch of 4 (MICRO_BATCH 2 x GRADIENT_STEPS 2 x dp 1" in result.out


def test_each_job_waits_for_gpus_of_its_own(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    trainer = """echo "rank $RANK has $CUDA_VISIBLE_DEVICES"
        until [[ -e go ]]; do sleep 0.05; done"""
    local = {"gpu_request": "gpus-per-node"}
    keys = {"variables": {"SEED": [1, 2]}, "launch": {"progress": None}}
    project.define(trainer, nodes=[2], local=local, **keys)
    project.start()
    both = ["PENDING (Resources)", "RUNNING"]
    wait_until(lambda: sorted(map(str, project.states())) == both, "one job to wait")
    project.write("go", "")
    assert project.wait() == ["COMPLETED", "COMPLETED"]
    assert (
        sorted(re.findall(r"rank (\d) has (.*)", project.log()))
        == [("0", "4")] * 2 + [("1", "5")] * 2
    )
    assert "needs 4 GPUs, and this machine has 3" in project.submit("--nodes", "4").err


def test_a_dry_run_shows_the_scripts_and_creates_nothing(project):
    project.define(phases=[PHASE, ANNEAL])
    result = project.submit("--dry-run")
    assert (result.status, result.out.count("command       bash t.sh")) == (0, 2)
    assert not project.root.exists()
