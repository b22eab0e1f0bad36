"""`status`, `logs`, `cancel` and `--smoke`, and the guards against hangs and bad nodes."""

import json
import os
import re

import pytest
import yaml

from tests.conftest import ROOT
from tests.integration.slurm.cluster import wait_until
from tests.run.operating import scenario
from tests.run.runner.local import ANNEAL, PHASE, PROGRESS, TRAINER, endings

# It shows one GPU too few on the node that the file `broken` names.
NVIDIA_SMI = """\
#!/bin/bash
echo "GPU 0: Tesla T4"
[[ -e broken && $(<broken) == "$SLURMD_NODENAME" ]] || echo "GPU 1: Tesla T4"
"""
NOTES_ITS_NODE = f'[[ $RANK != 0 ]] || echo "$SLURMD_NODENAME" >>nodes\n{TRAINER}'


class Operator:
    def __init__(self, project):
        self.project = project
        tools = project.home / "bin"
        tools.mkdir()
        (tools / "nvidia-smi").write_text(NVIDIA_SMI)
        (tools / "nvidia-smi").chmod(0o755)
        path = os.pathsep.join([str(tools), project.cluster.environment["PATH"]])
        self.variables = {"PATH": path, "PYTHONPATH": str(ROOT)}

    def define(self, script, *, phases=(PHASE,), nodes=1, gpus=1, slurm=(), **keys):
        spec = {
            "name": "t",
            "node_types": {"box": {"gpu": "t4", "gpus": gpus, "nodes": [nodes]}},
            "phases": list(phases),
            "launch": {"command": "bash t.sh", "launcher": "srun", "progress": PROGRESS},
            "slurm": {"restarts": 2, "time_limit": "20m", "options": ["--cpus-per-task=1"]},
            **keys,
        }
        spec["slurm"] |= dict(slurm)
        self.project.write("t.sh", script)
        self.project.write("spec.yaml", yaml.safe_dump(spec))

    def jobmatrix(self, *arguments):
        return self.project.attempt("jobmatrix", *arguments, **self.variables)

    def run(self, *flags):
        return self.jobmatrix("submit", "spec.yaml", "--wait", *flags)

    def status(self):
        return json.loads(self.jobmatrix("status", "--format", "json")[1])

    def nodes_used(self):
        return (self.project.directory / "nodes").read_text().split()


@pytest.fixture
def operator(project):
    return Operator(project)


def test_a_trainer_that_hangs_is_restarted_and_a_slow_start_is_left_alone(operator):
    # The first attempt takes twice the timeout to start, and then hangs, deaf to SIGTERM.
    hangs = "((step != 2)) || { trap '' TERM; while :; do sleep 1; done; }\ndone"
    script = (
        f"((JOBMATRIX_SAVED_STEP)) || sleep 20\n{TRAINER.removesuffix('done' + chr(10))}{hangs}"
    )
    operator.define(script, variables={"JOBMATRIX_HANG_S": "10"})
    status, log = operator.run()
    assert status == 0, log
    assert endings(log) == [("hang", "2", "restart"), ("exit-0", "4", "finished")]


def test_a_node_that_fails_its_check_is_not_used_again(operator):
    operator.project.write("broken", "n1")
    operator.define(NOTES_ITS_NODE, phases=[PHASE, ANNEAL], gpus=2)
    status, log = operator.run()
    assert status == 0, log
    assert [ending[0] for ending in endings(log)] == ["bad-node", "exit-0", "exit-0"]
    assert "Node n1 is left out: it shows 1 of 2 GPUs" in operator.jobmatrix("status")[1]

    (operator.project.directory / "broken").unlink()
    operator.define(NOTES_ITS_NODE, phases=[PHASE, {**ANNEAL, "steps": 3}], gpus=2)
    assert operator.run("--resume", operator.status()["submission"])[0] == 0
    assert operator.nodes_used() == ["n2"] * 3


def test_a_job_of_two_nodes_names_the_one_that_fails(operator):
    operator.project.write("broken", "n2")
    operator.define(TRAINER, nodes=2, gpus=2, slurm={"restarts": 0})
    assert operator.run()[0] == 1
    status = operator.status()
    assert status["jobs"][0]["reason"] == "node n2 failed its check: it shows 1 of 2 GPUs"
    assert list(status["bad_nodes"]) == ["n2"]


def test_a_node_whose_gpu_ends_an_attempt_is_not_used_again(operator):
    fault = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"
    operator.define(f"[[ $SLURMD_NODENAME != n1 ]] || {{ {fault}; }}\n{NOTES_ITS_NODE}")
    status, log = operator.run()
    assert status == 0, log
    assert operator.nodes_used() == ["n2"]
    assert "uncorrectable ECC error" in operator.status()["bad_nodes"]["n1"]


@pytest.mark.parametrize(
    ("check", "trainer", "cause"),
    [(None, TRAINER, ""), *(scenario.BROKEN_TRAINERS[n] for n in (0, 3, 5))],
    ids=["healthy", "wrong flag", "cannot resume", "wrong batch"],
)
def test_a_smoke_test_names_what_is_wrong(operator, check, trainer, cause):
    operator.define(trainer, phases=[{**PHASE, "steps": 1000}])
    status, output = operator.jobmatrix("submit", "spec.yaml", "--smoke")
    assert status == (1 if check else 0), output
    titles, cells = (row.split() for row in re.search(r"(?m)^(job .*)\n(.*)", output).groups())
    failed = [title for title, cell in zip(titles, cells, strict=False) if cell in ("NO", "?")]
    assert check in failed if check else not failed
    assert cause in " ".join(output.split())


def test_the_jobs_of_submit_sh_and_of_a_pipeline_are_operated_too(operator, project):
    operator.define(scenario.TRAINER)
    project.render()
    for start in (lambda: project.attempt("jobs/submit.sh"), project.start):
        start()
        wait_until(
            lambda: "2/4" in operator.jobmatrix("status")[1].partition("running")[2], "step 2"
        )
        _, output = operator.jobmatrix("cancel", operator.status()["submission"])
        assert "t--box: cancelled, with step 2 saved" in output
        assert "step=2" in operator.jobmatrix("logs")[1]


# The last, since a controller that is started again forgets the GPUs of some nodes.
def test_a_sweep_is_watched_cancelled_in_part_resumed_and_known_after_slurm_forgets(operator):
    cluster = operator.project.cluster
    operator.define(scenario.TRAINER, phases=scenario.PHASES)
    scenario.operate_a_sweep(operator.jobmatrix, operator.project.directory, "slurm")

    cluster.stop_daemon("slurmctld")
    status = operator.status()
    assert status["scheduler_error"]
    assert [job["state"] for job in status["jobs"]] == ["completed"] * 6
    cluster.start_controller("-c")
    cluster.wait_until_idle()
    assert not cluster.run("squeue", "--noheader", "--states=all")
    assert [job["state"] for job in operator.status()["jobs"]] == ["completed"] * 6
