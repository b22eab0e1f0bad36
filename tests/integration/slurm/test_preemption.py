"""Preemption with a grace period, preemption during setup, and a job that Slurm holds."""

import subprocess

from tests.integration.slurm.cluster import wait_until
from tests.integration.slurm.test_restarts import ADVANCE, TWO_PHASES, define, endings

# As Megatron-LM does, it saves on SIGTERM. That takes longer than torchrun's usual 30 s.
SAVES_SLOWLY = """\
import os, pathlib, signal, sys, time
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(35)
    pathlib.Path(os.environ["CHECKPOINT_DIR"], "step").write_text("2")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("started", flush=True)
time.sleep(600)
"""


def preempt(cluster):
    """Returns at once, as the urgent job may have to wait out a grace period."""
    command = ("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    return cluster.spawn(*command, stdout=subprocess.DEVNULL)


def test_a_slow_save_finishes_within_the_grace_period(project, require):
    require("torchrun")
    project.write("train.py", SAVES_SLOWLY)
    define(project, None, slurm={"partition": "grace"}, launch={"command": "train.py"})
    job = project.start()
    job.wait_for("started")
    urgent = preempt(project.cluster)
    job.wait_for("ended=")
    assert endings(job.log) == [("preempted", "2", "restart")]
    urgent.wait()


def test_a_job_that_is_cancelled_in_its_grace_period_stays_so(project):
    define(project, "srun sleep 600 & echo started; sleep 600", slurm={"partition": "grace"})
    job = project.start()
    job.wait_for("started")
    urgent = preempt(project.cluster)
    wait_until(lambda: project.cluster.job(job.slurm_id)["PreemptTime"] != "None", "preemption")
    project.cluster.run("scancel", job.slurm_id)
    assert (job.finish(), endings(job.log)) == (1, [("cancelled", "0", "stop")])
    urgent.wait()


def test_preemptions_in_setup_and_before_a_save_are_no_stalls(project):
    project.write(
        "t.sh", f"[[ $SLURM_RESTART_COUNT == 3 ]] || {{ echo in; sleep 600; }}; {ADVANCE}"
    )
    setup = ["[[ $SLURM_RESTART_COUNT ]] || { echo in; sleep 600; }"]
    launch = {"command": "bash t.sh", "launcher": "single", "setup": setup}
    define(project, None, phases=[{**TWO_PHASES[0], "steps": 2}], launch=launch)
    job = project.start()
    for attempt in (1, 2, 3):
        job.wait_for(rf"(?s)(.*?\nin\n){{{attempt}}}")
        preempt(project.cluster).wait()
    assert job.finish() == 0, job.log
    assert endings(job.log) == [("preempted", "0", "restart")] * 3 + [("exit-0", "2", "finished")]


def test_a_job_that_a_failed_prolog_left_held_is_released(project):
    define(project, 'echo 4 >"$CHECKPOINT_DIR/step"')
    (project.cluster.home / "prolog-fails").touch()
    assert "held" in project.passes()
