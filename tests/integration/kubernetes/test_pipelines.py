"""GitLab pipelines and GitHub workflows whose jobs run on Kubernetes."""

import json
import shutil
import signal

from tests.integration.kubernetes.cluster import PATIENCE_S
from tests.integration.kubernetes.project import STAND_IN
from tests.workflows import AWKWARD, WORKFLOW, act_command, commit

PHASE = {"global_batch": 8, "lr": "1e-3", "steps": 2}
# Only a pod may work these out. Where the pipeline runs, one is empty and one holds a secret.
PLACE = {"value": "$JOBMATRIX_BACKEND/x", "expand": True}
LATE = {"value": "$JOBMATRIX_BACKEND/$CI_SECRET", "expand": True}
PHASES = [
    {"name": "1", **PHASE},
    {"name": "2", "continues": True, "variables": {"LATE": LATE}, **PHASE},
]
DUMP = """\
import json, os
json.dump(dict(os.environ), open(os.environ["CHECKPOINT_DIR"] + "/env", "w"))
"""
VARIABLES = {**AWKWARD, "PLACE": PLACE}


def define(project, *flags, **keys):
    project.define(node_types={"box": {"gpu": "t4", "gpus": 1, "nodes": [1]}}, **keys)
    (project.directory / "train.py").write_text(DUMP + STAND_IN)
    project.jobmatrix("render", "spec.yaml", *flags)
    project.jobmatrix("validate", flags[-1])
    commit(project.directory)


def run(project, *command):
    """All its output. It must succeed."""
    status = project.spawn(*command, CI_SECRET="hunter2").wait(4 * PATIENCE_S)
    output = (project.home / "trace").read_text()
    assert status == 0, output + project.log
    return output


def training_jobs(project):
    """act kills the step that follows, whose helper that reads the logs then ends by itself."""
    return [job for job in project.objects("jobs") if job["spec"]["completionMode"] == "Indexed"]


def assert_trained(project, variables):
    [directory] = project.cluster.claim.glob(f"runs/{project.name}/*/box_1")
    assert (directory / "step").read_text() == "4"
    received = json.loads((directory / "env").read_text())
    assert {name: received[name] for name in variables} == variables
    assert (received["PLACE"], received["LATE"]) == ("kubernetes/x", "kubernetes/")
    assert "hunter2" not in json.dumps([received, project.objects()])


def test_a_gitlab_pipeline_trains_both_phases(project, require):
    variables = {name: VARIABLES[name] for name in ("RATE", "SWITCH", "PLACE")}
    keys = {"phases": PHASES, "variables": variables, "gitlab": {"manual": False}}
    define(project, "-o", ".gitlab-ci.yml", **keys)
    output = run(project, require("gitlab-ci-local"), "--force-shell-executor", "--shell-isolation")
    assert "jobmatrix: step=4" in output
    assert_trained(project, {"RATE": "3e-4", "SWITCH": "on"})


def test_a_workflow_trains_and_one_on_a_new_runner_adds_a_phase(project, require):
    directory = f"/mnt/runs/{project.name}/workflow-1"
    define(project, "--format=github", "-o", WORKFLOW, phases=PHASES[:1], variables=VARIABLES)
    assert f"| {directory}\n" in run(project, *act_command(require("act"), project.home))

    project.close()  # Kubernetes deletes a Job a day after it has ended
    shutil.rmtree(project.home / ".cache")
    define(project, "--format=github", "-o", WORKFLOW, phases=PHASES, variables=VARIABLES)
    output = run(project, *act_command(require("act"), project.home, resume=directory))
    assert "Finished: 2 of 2 jobs completed" in output
    assert "**2 jobs: 2 completed" in output
    assert_trained(project, AWKWARD)


def test_a_cancelled_workflow_leaves_no_job(project, require):
    phases = [{**PHASES[0], "steps": 10**5}]
    define(project, "--format=github", "-o", WORKFLOW, phases=phases)
    act = project.spawn(*act_command(require("act"), project.home))
    trace = project.home / "trace"
    project.wait_until(lambda: "step=1 " in trace.read_text() or act.poll() is not None)
    assert training_jobs(project), trace.read_text()
    act.send_signal(signal.SIGINT)
    act.wait(2 * PATIENCE_S)
    assert "Not finished: 1 of 1 jobs did not complete" in trace.read_text()
    assert not training_jobs(project)
