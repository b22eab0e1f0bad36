"""A report of the CPU example's runs on real Slurm, sound and spoilt."""

import shutil

import pytest
import yaml

from tests.conftest import ROOT
from tests.integration.slurm.cluster import wait_until

# What is done to each seed's job, behind the spec's back.
SPOIL = """\
import os, sys, train

seed = os.environ["SEED"]
if seed == "wrong-batch":
    sys.argv += ["--gradient-steps", "2", "--global-batch", "16"]
elif seed == "diverges":
    train.nn.init.normal_ = lambda weight: weight.data.fill_(1e30)
elif seed == "cancelled":
    sys.argv += ["--pause", "30"]
train.main()
"""


@pytest.fixture
def spec(project, require):
    require("torchrun")
    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    spec = yaml.safe_load((project.directory / "spec.yaml").read_text())
    del spec["phases"][1], spec["slurm"]["restarts"]
    return spec


def define(project, spec):
    project.write("spec.yaml", yaml.safe_dump(spec))
    assert project.attempt("jobmatrix", "render", "spec.yaml", "-o", ".gitlab-ci.yml")[0] == 0


def test_the_last_job_reports_that_the_losses_agree(project, spec):
    define(project, spec | {"gitlab": {"report": True, "manual": False}})
    status, output = project.gitlab_ci_local()
    assert status == 0, output
    artifacts = project.directory / ".gitlab-ci-local/artifacts/tiny--report"
    report = (artifacts / "report.md").read_text()
    assert "2 jobs: 2 completed" in report
    assert "within 0.00% of their median" in report
    [junit] = artifacts.rglob("report.xml")
    assert 'tests="2" failures="0"' in junit.read_text()


def test_it_names_the_wrong_batch_the_diverged_and_the_cancelled(project, spec, jobmatrix):
    spec["node_types"]["cpu"]["nodes"] = [1]
    spec["variables"] = {"SEED": ["sound", "wrong-batch", "diverges", "cancelled"]}
    spec["launch"]["command"] = 'spoil.py --checkpoints "$CHECKPOINT_DIR"'
    project.write("spoil.py", SPOIL)
    project.write("spec.yaml", yaml.safe_dump(spec))
    project.render()
    assert project.attempt("jobs/submit.sh")[0] == 0

    def started():
        logs = project.home.rglob("*cancelled*.log")
        return next((log for log in logs if "jobmatrix-job:" in log.read_text()), None)

    log = wait_until(started, "the job that is to be cancelled")
    project.cluster.run("scancel", log.name.split(".")[-2])
    wait_until(lambda: not project.cluster.queue(), "the jobs to end")

    flags = ("--spec", project.directory / "spec.yaml", "--format", "json")
    result = jobmatrix("report", log.parent, *flags)
    outcomes = {job["sweep"]["SEED"]: (job["status"], job["cause"]) for job in result.json["jobs"]}
    assert outcomes == {
        "sound": ("completed", None),
        "wrong-batch": ("failed", "batch-mismatch"),
        "diverges": ("diverged", "nan"),
        "cancelled": ("unfinished", None),
    }
    assert (result.status, len(result.json["problems"])) == (1, 3)
    assert "it was cancelled" in result.out
