"""The CPU example on two pods, with torchrun."""

import json
import os
import shutil
import signal
from pathlib import Path

import yaml

from matrix.run.runner.processes import marked_processes
from tests.conftest import ROOT


def evict(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/default/pods/{pod}/eviction"
    cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))


def test_an_eviction_and_a_killed_rank_leave_the_weights_as_they_would_be(
    project, cluster, require
):
    import torch

    require("torchrun")
    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    spec = yaml.safe_load((project.directory / "spec.yaml").read_text())
    spec["variables"] = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    spec["phases"][0]["args"] = "--pause 0.7"
    project.define({"restarts": 5}, **{k: v for k, v in spec.items() if k != "kubernetes"})
    submission = project.submit("--on=kubernetes", "--nodes=2")

    project.wait_for("step=1 step_s")
    (job,) = [each for each in project.objects("jobs") if each["spec"]["parallelism"] == 2]
    name = job["metadata"]["name"]
    pods = [pod["metadata"]["name"] for pod in project.objects("pods")]
    evict(cluster, next(pod for pod in pods if pod.startswith(f"{name}-0-")))
    saved = int(project.wait_for(r"attempt=1 ended=preempted step=(\d+)")[1])
    assert f"step={saved} step_s" in project.log
    assert f"step={saved + 1} step_s" not in project.log  # no step was lost

    project.wait_for(r"attempt=2 of.*step=7 step_s")
    ranks = marked_processes("JOBMATRIX_DIR", submission)
    os.kill(next(p.pid for p in ranks if p.variables.get("RANK") == "3"), signal.SIGKILL)
    project.wait_for(r"attempt=2 ended=exit-1 .*step=16 last_step=16 time=\d+ next=finished")
    assert cluster.wait_for_job(name) == "Complete"

    # The Slurm tests hold their runs of this example to the same one-node run.
    arguments = ("submit", "spec.yaml", "--on=local", "--nodes=1", "--wait", "--format=json")
    undisturbed = Path(json.loads(project.jobmatrix(*arguments))["submission"])
    here = torch.load(project.on_the_claim(submission) / "cpu_2/16.pt")["model"]
    there = torch.load(undisturbed / "cpu_1/16.pt")["model"]
    torch.testing.assert_close(here, there, rtol=0, atol=1e-5)
