"""A job on Slurm is green only if it trained, as planned, in a directory that is its own."""

import re
import shutil

import pytest

from tests.conftest import ROOT
from tests.integration.slurm.project import JOB
from tests.run.runner.local import ANNEAL, PHASE, PROGRESS, TRAINER

TWO_NODES = {"box": {"gpu": "t4", "gpus": 2, "nodes": [2]}}
CRASHES = "srun python3 train.py --crash"
TRAIN = """\
import sys, time
if "--crash" in sys.argv:
    raise RuntimeError("CUDA out of memory")
if "--quietly" in sys.argv:
    sys.exit(3)
time.sleep(600 * ("--long" in sys.argv))
"""


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (f'{CRASHES}\necho "END TIME: $(date)"', 1),
        (f"{CRASHES} 2>&1 | tee out.txt", 1),
        ("srun python3 train.py --quietly >/dev/null 2>&1\nsrun true", 1),
        ("srun rm nothing || true\nsrun python3 train.py", 0),
    ],
)
def test_a_script_cannot_hide_a_failed_training_step(project, script, status):
    project.write("train.py", TRAIN)
    project.define(script, phases=[PHASE], launch={"launcher": "srun"})
    job = project.start()
    assert job.finish() == status, job.log
    assert ("ended=failed-step" in job.log) == bool(status)


def test_the_ranks_are_counted_where_the_trainer_prints_nothing(project):
    project.write("train.py", TRAIN)
    project.write("tasks", "4")
    script = (
        'srun --ntasks="$(cat tasks)" python3 train.py --long "$GLOBAL_BATCH" "$MICRO_BATCH" "$LR"'
    )
    project.define(script, node_types=TWO_NODES, launch={"launcher": "srun"})
    right = project.start("t--box_2x2x2x2")
    right.wait_for("confirmed: the trainer's number of ranks is 4")
    project.cluster.run("scancel", right.slurm_id)
    right.finish()

    project.write("run.sub", f"#!/bin/bash\n{script.replace('srun', 'srun --ntasks-per-node=1')}")
    project.write("tasks", "2")
    wrong = project.start("t--box_2x2x2x2", pipeline="8")
    assert wrong.finish() == 1
    assert "stopped: the trainer's number of ranks is 2, but the plan's is 4" in wrong.log


def define_stand_in(project, **keys):
    project.write("t.sh", TRAINER)
    project.define(
        node_types={"box": {"gpu": "t4", "gpus": 1, "nodes": [1]}},
        phases=[PHASE, ANNEAL],
        launch={"command": "bash t.sh", "launcher": "srun", "progress": PROGRESS},
        slurm={"restarts": 2, "time_limit": "10m", "options": ["-c1"]},
        **keys,
    )


def test_a_second_writer_is_refused_before_the_queue_and_in_the_job(project):
    define_stand_in(project)
    project.write("hold-at", "2")
    first = project.start_waiting()
    first.wait_for("step=2 ")
    (directory,) = project.home.glob("jobmatrix/t/*")
    status, output = project.attempt("jobs/submit.sh", "--resume", directory)
    assert (status, "only one job may write" in output, len(project.cluster.queue())) == (
        1,
        True,
        2,
    )

    # sbatch alone passes no check before the queue.
    by_hand = ("sbatch", "--wait", "--output=by-hand.log", f"jobs/{JOB}.sbatch")
    assert project.attempt(*by_hand, JOBMATRIX_DIR=str(directory))[0] == 1
    assert "only one job may write" in (project.directory / "by-hand.log").read_text()

    (project.directory / "hold-at").unlink()
    assert first.finish() == 0
    steps = [line.split()[2] for line in (directory / "box_1/trace").read_text().splitlines()]
    assert steps == list("123456")


def test_sbatch_alone_finds_the_runner_from_any_directory(project):
    project.define("echo trained")
    elsewhere = project.directory.parent
    (elsewhere / "run.sub").write_text("echo trained\n")
    script = project.directory / f"jobs/{JOB}.sbatch"
    project.cluster.run("sbatch", "--wait", "--output=a.log", script, cwd=elsewhere)
    assert "trained\n" in (elsewhere / "a.log").read_text()


def test_an_unfinished_submission_of_30729d9_resumes_at_its_step(project):
    define_stand_in(project)
    old = ROOT / "tests/compatibility/30729d9/unfinished/20261229-123537-3475"
    directory = shutil.copytree(old, project.home / "old")
    ((state, log),) = project.submit("--resume", directory).values()
    assert (state, re.findall(r"jobmatrix: step=(\d)", log)) == ("COMPLETED", ["6"])


def test_a_follower_asks_once_a_poll_however_many_jobs_it_follows(project):
    counter = project.home / "bin/squeue"
    counter.parent.mkdir()
    counter.write_text(f'#!/bin/sh\necho "$@" >>asked\nexec {shutil.which("squeue")} "$@"\n')
    counter.chmod(0o755)
    project.define("true", variables={"SEED": list(range(12))}, slurm={"partition": "closed"})
    path = f"{counter.parent}:{project.cluster.environment['PATH']}"
    follower = project.start_waiting(PATH=path, JOBMATRIX_HEARTBEAT_S="0")
    follower.wait_for(r"(?s)(seed11 \| Slurm job \d+: PENDING.*){3}")
    questions = (project.directory / "asked").read_text().splitlines()
    polls = len(re.findall(r"seed11 \| Slurm job", follower.log))
    assert len(questions) <= polls + 1
    assert {question.rpartition("--jobs=")[2].count(",") for question in questions} == {11}
