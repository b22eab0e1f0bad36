"""Generated workflows, run by act on real Slurm. act exits 0 when it skips, so files decide."""

import json
import shutil
import signal

import pytest
import yaml

from tests.conftest import ROOT
from tests.integration.slurm.cluster import PATIENCE_S, wait_until
from tests.workflows import AWKWARD, WORKFLOW, act_command, commit

SLURM = {"gpu_request": "none"}


@pytest.fixture
def start(project, require):
    """Render the project's spec, commit it, and start its workflow with these inputs."""
    project.home = project.home.with_name("home")  # act cannot work under a path with a space
    project.home.mkdir()

    def start_workflow(**inputs):
        render = ("jobmatrix", "render", "spec.yaml", "--format", "github", "-o", WORKFLOW)
        status, output = project.attempt(*render, PYTHONPATH=str(ROOT))
        assert status == 0, output
        commit(project.directory)
        command = act_command(require("act"), project.home, **inputs)
        return project.spawn(command, {"PYTHONPATH": str(ROOT)})

    return start_workflow


def test_it_trains_the_run_that_the_input_picks(project, start, require):
    require("torchrun")
    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    spec = yaml.safe_load((project.directory / "spec.yaml").read_text())
    spec["phases"][1]["after"] = [{"name": "eval", "command": 'touch "$CHECKPOINT_DIR/evaluated"'}]
    project.write("spec.yaml", yaml.safe_dump(spec))
    workflow = start(runs="tiny--cpu")
    assert workflow.process.wait(2 * PATIENCE_S) == 0, workflow.log

    submission = project.home / "jobmatrix/tiny/workflow-1"
    assert [path.parent.name for path in submission.glob("*/*16.pt")] == ["cpu_1"]
    assert (submission / "cpu_1/evaluated").exists()
    assert "Finished: 3 of 3 jobs completed" in workflow.log
    assert "**3 jobs: 3 completed" in workflow.log  # the report


def test_a_long_run_outlives_the_workflow_and_its_checkout(project, start):
    script = 'until test -e "$HOME/go"; do sleep 0.1; done\npython3 dump.py >"$CHECKPOINT_DIR/env"'
    project.write("dump.py", "import json, os\nprint(json.dumps(dict(os.environ)))")
    project.define(
        script,
        slurm={**SLURM, "time_limit": "6d", "partition": "spare"},
        launch={"launcher": "single"},
        variables={**AWKWARD, "PLACE": {"value": "$HOME/${{", "expand": True}},
    )
    workflow = start()
    assert workflow.finish() == 0, workflow.log
    assert "Not finished: 1 of 1 jobs are left running" in workflow.log
    assert f"jobmatrix status --watch {project.home}/jobmatrix/t/workflow-1" in workflow.log
    [job_id] = project.cluster.queue()
    assert project.cluster.job(job_id)["Partition"] == "spare"

    assert not list(project.home.glob(".cache/act/*/hostexecutor/dump.py"))
    (project.home / "go").touch()
    wait_until(lambda: not project.cluster.queue(), "the job to end")
    assert project.cluster.job(job_id)["JobState"] == "COMPLETED"
    received = json.loads((project.home / "jobmatrix/t/workflow-1/box_1/env").read_text())
    assert {name: received[name] for name in AWKWARD} == AWKWARD
    assert received["PLACE"] == f"{project.home}/${{{{"


def test_cancelling_it_cancels_the_running_job_and_the_waiting_one(project, start):
    phase = {"global_batch": 16, "lr": "1e-3", "max_micro_batch": 2}
    project.define(
        "echo training; sleep 600",
        slurm=SLURM,
        launch={"launcher": "single"},
        phases=[{"name": "1", **phase}, {"name": "2", **phase}],
    )
    workflow = start()
    workflow.wait_for(r"t--box \| training")
    ids = list(project.cluster.queue())
    workflow.process.send_signal(signal.SIGINT)
    workflow.finish()
    assert [project.cluster.job(each)["JobState"] for each in ids] == ["CANCELLED"] * 2
    assert "Not finished: 2 of 2 jobs did not complete" in workflow.log
