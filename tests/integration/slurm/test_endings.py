"""Every way in which a GitLab job can end, and what it leaves in Slurm."""

import signal

import pytest

from tests.integration.slurm.cluster import kill_group, wait_until
from tests.integration.slurm.project import JOB

RUNS_ON = "echo started; sleep 600"
UNTIL_TOLD = "echo started; until [[ -e go ]]; do sleep 0.1; done; echo finished"


def start_running(project, script=RUNS_ON):
    project.define(script)
    job = project.start()
    job.wait_for("started")
    return job


def assert_red(project, job, reason):
    assert job.finish() == 1
    assert reason in job.log.splitlines()[-1]
    assert not project.cluster.queue()


def assert_cancelled(cluster, slurm_id):
    wait_until(lambda: slurm_id not in cluster.queue(), "the Slurm job to end")
    assert cluster.job(slurm_id)["JobState"] == "CANCELLED"


def test_the_log_streams_and_a_quiet_job_has_a_heartbeat(project):
    project.define(UNTIL_TOLD)
    job = project.start(JOBMATRIX_HEARTBEAT_S="1")
    job.wait_for(r"started\n(Slurm job \d+: RUNNING\n){3}")
    project.write("go", "")
    assert job.finish() == 0
    (artifact,) = project.directory.glob("slurm-*.log")
    identity, *rest = artifact.read_text().splitlines()
    assert identity.startswith(f"jobmatrix-job: job={JOB} ")
    rest = [line for line in rest if not line.startswith(("jobmatrix", "Checkpoints: "))]
    assert rest == ["started", "finished", f"Slurm job {job.slurm_id}: COMPLETED"]
    assert [job.log.count(line) for line in (identity, *rest)] == [1] * 4


def test_a_failing_trainer_is_red_and_stops_the_next_phase(project):
    phases = [{"name": name, "global_batch": 4, "lr": 1, "micro_batch": 2} for name in "12"]
    project.write(
        "train.py", "import os, time\nos.environ['RANK'] == '1' and 1 / 0\ntime.sleep(600)"
    )
    project.define(phases=phases, launch={"command": "train.py"})
    status, output = project.gitlab_ci_local("--manual", JOB)
    assert status == 1
    assert "ZeroDivisionError" in output
    assert ": FAILED" in output
    assert len(list(project.home.rglob("logs/*"))) == 1
    assert not project.cluster.queue()


def test_a_job_cancelled_while_pending_is_red(project):
    project.define("true", slurm={"partition": "closed"})
    job = project.start(JOBMATRIX_HEARTBEAT_S="1")
    job.wait_for(r"(Slurm job \d+: PENDING \(\w+\)\n){2}")
    project.cluster.run("scancel", job.slurm_id)
    assert_red(project, job, "CANCELLED")


def test_a_time_limit_is_red_though_the_script_exits_with_0(project, jobmatrix):
    job = start_running(project, "trap 'exit 0' TERM; echo started; sleep 600 & wait")
    project.cluster.run("scontrol", "update", f"JobId={job.slurm_id}", "EndTime=now+2")
    assert_red(project, job, "TIMEOUT")
    project.write("verdict.log", job.log.splitlines()[-1])
    assert "time limit" in jobmatrix("diagnose", project.directory / "verdict.log").out


def test_preemption_is_red(project):
    job = start_running(project)
    project.cluster.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    assert job.finish() == 1
    assert "PREEMPTED" in job.log.splitlines()[-1]


def test_a_node_failure_is_red_and_not_requeued(project):
    job = start_running(project)
    node = project.cluster.job(job.slurm_id)["BatchHost"]
    project.cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    assert_red(project, job, "NODE_FAIL")


def test_a_refused_job_is_red_with_slurms_reason(project):
    project.define("true", slurm={"partition": "nowhere"})
    job = project.start()
    assert job.finish() == 1
    assert "invalid partition" in job.log


def test_an_outage_of_the_controller_is_waited_out(project):
    job = start_running(project, UNTIL_TOLD)
    project.cluster.stop_daemon("slurmctld")
    newcomer = project.start(pipeline="8")
    job.wait_for("no answer, still waiting")
    newcomer.wait_for("Unable to contact")
    project.write("go", "")
    project.cluster.start_controller()
    assert (job.finish(), newcomer.finish()) == (0, 0)
    assert job.log.count("finished") == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_a_cancelled_gitlab_job_cancels_the_slurm_job(project, name):
    job = start_running(project)
    kill_group(job.process, signal.Signals[name])
    assert job.finish() != 0
    assert_cancelled(project.cluster, job.slurm_id)


def test_interrupting_gitlab_ci_local_cancels_the_slurm_job(project):
    project.define(RUNS_ON)
    pipeline = project.start_gitlab_ci_local(JOB)
    pipeline.wait_for("> started")
    kill_group(pipeline.process, signal.SIGINT)
    assert pipeline.finish() != 0
    assert_cancelled(project.cluster, pipeline.slurm_id)


def test_it_is_enough_to_kill_the_runners_outer_shell(project):
    job = start_running(project)
    job.process.kill()
    job.finish()
    assert_cancelled(project.cluster, job.slurm_id)


def test_a_gitlab_job_cancelled_in_the_queue_leaves_nothing(project):
    project.define("true", slurm={"partition": "closed"})
    job = project.start()
    job.wait_for("PENDING")
    kill_group(job.process, signal.SIGTERM)
    assert job.finish() != 0
    assert_cancelled(project.cluster, job.slurm_id)


@pytest.mark.parametrize("keyword", ["after_script", "script"])
def test_after_script_or_a_retry_ends_a_job_that_lost_its_runner(project, keyword):
    orphan = start_running(project)
    bystander = project.start(pipeline="8")
    bystander.wait_for("started")
    kill_group(orphan.process, signal.SIGSTOP)
    project.define("true")
    project.passes(keyword=keyword)
    assert_cancelled(project.cluster, orphan.slurm_id)
    assert project.cluster.queue() == {bystander.slurm_id: "RUNNING"}


def test_a_job_that_slurm_has_forgotten_is_red(project):
    project.define("true", slurm={"partition": "closed"})
    job = project.start()
    job.wait_for("PENDING")
    project.cluster.stop_daemon("slurmctld")
    project.cluster.start_controller("-c")  # without its saved state
    assert job.finish() == 1
    assert job.log.endswith(": UNKNOWN\n")
