"""The CPU example on two pods, with torchrun."""

import json
import os
import shutil
import signal

import pytest
import yaml

from matrix.run.runner.processes import marked_processes
from tests.conftest import ROOT
from tests.integration.kubernetes.project import JOBMATRIX
from tests.integration.slurm import cluster as slurm
from tests.integration.slurm.project import Project as SlurmProject


@pytest.fixture
def checkpoint_from_slurm(cluster, require, tmp_path_factory):
    """That of an undisturbed run on two nodes."""
    require("torchrun")
    other = slurm.Cluster(tmp_path_factory.mktemp("slurm"), list(map(require, slurm.PROGRAMS)))
    try:
        other.start()
        project = SlurmProject(tmp_path_factory.mktemp("example"), other, require)
        shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
        command = (*JOBMATRIX, "submit", "spec.yaml", "--on=slurm", "--nodes=2", "--wait")
        status, output = project.attempt(*command, PYTHONPATH=str(ROOT))
    finally:
        other.stop()
    assert status == 0, output
    (path,) = project.home.glob("jobmatrix/tiny/*/cpu_2/16.pt")
    return path


def evict(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/default/pods/{pod}/eviction"
    cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))


def test_after_an_eviction_and_a_killed_rank_the_weights_are_slurms(
    project, cluster, checkpoint_from_slurm
):
    import torch

    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    spec = yaml.safe_load((project.directory / "spec.yaml").read_text())
    spec["variables"] = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    spec["phases"][0]["args"] = "--pause 2"
    project.define({"restarts": 5}, **spec)
    submission = project.submit("--on=kubernetes", "--nodes=2")

    project.wait_for("attempt=1 of")
    first_pod = project.pod(project.ids[0], 0)
    project.wait_for("step=1 step_s")
    evict(cluster, first_pod)
    saved = int(project.wait_for(r"attempt=1 ended=preempted step=(\d+)")[1])
    assert f"step={saved} step_s" in project.log
    assert f"step={saved + 1} step_s" not in project.log  # no step was lost

    project.wait_for(rf"attempt=2 of.*step={saved + 1} step_s")
    ranks = marked_processes("JOBMATRIX_DIR", submission)
    os.kill(next(p.pid for p in ranks if p.variables.get("RANK") == "3"), signal.SIGKILL)
    project.wait_for(r"attempt=2 ended=exit-1 .*step=16 last_step=16 time=\d+ next=finished")
    assert cluster.wait_for_job(project.ids[0]) == "Complete"

    here = torch.load(project.on_the_claim(submission) / "cpu_2/16.pt")["model"]
    torch.testing.assert_close(here, torch.load(checkpoint_from_slurm)["model"], rtol=0, atol=1e-5)
