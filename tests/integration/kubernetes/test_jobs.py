"""Jobs on a real control plane, with a stand-in trainer."""

import json
import os
import re
import signal

from matrix.run.runner.processes import marked_processes
from matrix.run.runner.record import load_record
from tests.integration.kubernetes.project import JOBMATRIX, LAUNCH, NEXT, PHASE

AWKWARD = {
    "A": "$(NNODES)",
    "B": "$$ $$(A) $HOME",
    "C": "3e-4",
    "D": "on",
    "E": 'it\'s\n\ttwo "lines" \\ ü\n',
    "F": "",
    "G": "0o17",
}
A_DAY_LATER = '{"spec": {"ttlSecondsAfterFinished": 0}}'


def states(jobs):
    return [job["state"] for job in jobs]


def test_rendered_manifests_deliver_awkward_values_and_secrets_to_every_phase(project, cluster):
    secret = "hunter2-$(A)"
    cluster.kubectl(
        "create", "secret", "generic", project.name, f"--from-literal=HF_TOKEN={secret}"
    )
    pod = {"containers": [{"envFrom": [{"secretRef": {"name": project.name}}]}]}
    variables = AWKWARD | {"COPY": {"value": "$HF_TOKEN", "expand": True}}
    phases = [PHASE | {"variables": {"ONLY_FIRST": "1"}}, NEXT]
    launch = LAUNCH | {"setup": ["ulimit -n 333", "umask 027"]}
    project.define({"pod": pod}, variables=variables, phases=phases, launch=launch)
    with (project.directory / "train.py").open("a") as script:
        script.write(
            "import json, resource\n"
            "assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 333\n"
            "assert os.umask(0o22) == 0o27\n"
            "name = 'seen-{PHASE}-{RANK}.json'.format(**os.environ)\n"
            "pathlib.Path(name).write_text(json.dumps(dict(os.environ)))\n"
        )
    project.jobmatrix("render", "spec.yaml", "--format=kubernetes", "-o", "jobs")
    result = project.attempt("jobs/submit.sh", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "step=6" in result.stdout
    report = result.stdout.splitlines()[-1].partition(": jobmatrix ")[2].split()
    assert report[1].startswith("/mnt/")
    assert "2 jobs: 2 completed" in project.jobmatrix(*report)

    for phase, rank in ("10", "11", "20", "21"):
        seen = json.loads((project.directory / f"seen-{phase}-{rank}.json").read_text())
        assert {name: seen[name] for name in AWKWARD} == AWKWARD
        assert seen["HF_TOKEN"] == seen["COPY"] == secret
        assert ("ONLY_FIRST" in seen) == (phase == "1")
        assert seen["HOSTNAME"].endswith(f"-{rank}")
    assert "hunter2" not in json.dumps(project.objects())
    on_volume = (cluster.claim / "runs" / project.name).rglob("*")
    assert not [path for path in on_volume if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_job_that_makes_no_progress_fails(project, cluster):
    project.define(phases=[PHASE, NEXT])
    (project.directory / "train.py").write_text(
        "import os\nraise SystemExit(int(os.environ['RANK']))"
    )
    result = project.attempt(*JOBMATRIX, "submit", "spec.yaml", "--wait", "--format=json")
    assert result.returncode == 1
    assert "two attempts in a row saved nothing new" in result.stderr
    submitted = json.loads(result.stdout)
    assert cluster.wait_for_job(submitted["jobs"][0]["id"]) == "Failed"
    assert states(project.status(submitted["submission"])) == ["failed", "cancelled"]

    cluster.kubectl("patch", "job", submitted["jobs"][0]["id"], "--patch", A_DAY_LATER)
    project.wait_until(lambda: not project.objects())
    assert states(project.status(submitted["submission"])) == ["failed", "cancelled"]


def test_a_cancelled_job_saves_leaves_nothing_and_can_be_moved(project, tmp_path):
    project.define(phases=[PHASE, NEXT])
    (project.directory / "hold").touch()
    submission = project.submit()
    project.wait_for("step=2 .*step=2 ")
    refused = project.attempt(*JOBMATRIX, "submit", "spec.yaml", "--resume", submission)
    assert "still queued or running" in refused.stderr

    elsewhere = {"HOME": str(tmp_path / "another machine")}
    assert states(project.status(submission, **elsewhere)) == ["running", "waiting"]
    said = project.jobmatrix("cancel", submission, **elsewhere)
    assert "cancelled, with step 2 saved" in said
    assert said.endswith(f"--resume {submission}\n")
    project.wait_until(lambda: not project.objects())
    assert not list(marked_processes("JOBMATRIX_DIR", submission))
    assert "ended=cancelled step=2 " in project.jobmatrix("logs", submission, "*", **elsewhere)

    # The Jobs have gone, and this machine has never heard of them.
    (project.directory / "hold").unlink()
    third = {"HOME": str(tmp_path / "a third")}
    resume = ("submit", "spec.yaml", "--resume", submission, "--nodes=1", "--wait")
    printed = project.jobmatrix(*resume, **third)
    assert re.findall(r"jobmatrix: step=(\d)", printed) == ["3", "4", "5", "6"]
    record = load_record(project.on_the_claim(submission) / "box_2")
    attempts = [(each.backend, each.nodes, each.end_step) for each in record.attempts]
    assert attempts == [("kubernetes", 2, 2), ("kubernetes", 1, 3), ("kubernetes", 1, 6)]


def test_a_job_is_cancelled_now_and_resumed_although_its_old_pod_cannot_start(project, cluster):
    cluster.kubectl("create", "secret", "generic", project.name)
    project.define({"pod": {"containers": [{"envFrom": [{"secretRef": {"name": project.name}}]}]}})
    (project.directory / "hold").touch()
    trainer = project.directory / "train.py"
    trainer.write_text(trainer.read_text().replace("told.append(True)", "None"))
    submission = project.submit()
    project.wait_for("step=2 .*step=2 ")
    assert project.jobmatrix("cancel", submission, "--now").splitlines()[0].endswith(": cancelled")
    assert not list(marked_processes("JOBMATRIX_DIR", submission))
    assert "ended=cancelled step=0 " in project.log

    cluster.kubectl("delete", "secret", project.name)
    (project.directory / "hold").unlink()
    project.define()
    project.submit("--resume", submission, "--wait")


def test_a_dead_pod_and_a_hang_each_restart_the_whole_gang(project, cluster):
    """Like ranks that wait for NCCL, the survivors notice nothing."""
    project.define(variables={"JOBMATRIX_HANG_S": "30"})
    (project.directory / "hold").touch()
    submission = project.submit()
    project.wait_for("step=2 .*step=2 ")
    ranks = marked_processes("JOBMATRIX_DIR", submission)
    os.kill(next(p.parent for p in ranks if p.variables.get("RANK") == "1"), signal.SIGKILL)

    project.wait_for("attempt=2 of.*step=2 .*step=2 .*the trainer hangs")
    (project.directory / "hold").unlink()
    assert cluster.wait_for_job(project.ids[0]) == "Complete"
    assert re.findall(r"ended=(\S+)", project.log) == ["lost", "hang", "exit-0"]


def test_branches_and_after_jobs_start_when_the_phase_before_has_finished(project):
    command = "sh -c 'echo evaluated $(cat $CHECKPOINT_DIR/step) on $GPUS_PER_NODE GPUs'"
    after = {"name": "eval", "command": command, "gpus": 0}
    project.define(phases=[PHASE, NEXT | {"lr": ["1e-3", "1e-4"], "after": [after]}])
    submission = project.submit()
    project.wait_until(lambda: project.log.count("evaluated 6 on 0 GPUs") == 2)
    assert len(re.findall(r"attempt=1 ended=exit-0 step=6", project.log)) == 2
    project.wait_until(lambda: states(project.status(submission)) == ["completed"] * 5)


def test_each_pod_runs_a_script_in_its_namespace_on_a_volume_that_is_mounted_here(
    project, cluster, tmp_path
):
    cluster.kubectl("create", "namespace", project.name)
    here = str(project.directory)
    pod = {
        "volumes": [{"name": "files", "hostPath": {"path": here}}],
        "containers": [{"volumeMounts": [{"name": "files", "mountPath": here}]}],
    }
    section = {"namespace": project.name, "volumes": {}, "workdir": here, "checkpoint_root": here}
    launch = {"script": "run.sh", "launcher": "single"}
    project.define(section | {"pod": pod, "restarts": 0}, launch=launch)
    script = 'getent hosts "$PET_MASTER_ADDR" && echo "pod $PET_NODE_RANK of $PET_NNODES"'
    (project.directory / "run.sh").write_text(f"#!/bin/bash\n{script}\n")
    submission = project.submit("--wait")
    (log,) = project.directory.glob("*/*/logs/*.log")
    assert sorted(re.findall(r"pod \d of \d", log.read_text())) == ["pod 0 of 2", "pod 1 of 2"]
    (job,) = project.status(submission, HOME=str(tmp_path / "another machine"))
    assert (job["state"], job["log"]) == ("completed", str(log))
