"""The CPU example's hold and anneal, each with its evaluation, on Slurm."""

import re
import shutil

import pytest

from tests.conftest import ROOT
from tests.integration.slurm.project import Project

MAIN, ANNEAL = "anneal--cpu_2x2x8", "anneal--cpu_1x2x16_from-n2"


@pytest.mark.parametrize("through", ["submit.sh", "GitLab"])
def test_an_anneal_on_another_node_count_and_then_its_after_job(
    cluster, require, tmp_path, through
):
    require("torchrun")
    project = Project(tmp_path, cluster, require)
    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    project.render(spec=project.directory / "anneal.yaml")
    try:
        if through == "GitLab":
            status, output = project.gitlab_ci_local("--manual", MAIN)
        else:
            waiting = project.start_waiting()
            status, output = waiting.finish(), waiting.log
    finally:
        project.close()
    assert status == 0, output

    def printed(job, pattern):
        [log] = project.home.rglob(f"logs/{job}.*.log")
        return [float(number) for number in re.findall(pattern, log.read_text())]

    assert printed(MAIN, r"world_size=(\d+)") == [4] * 10
    assert printed(ANNEAL, r"world_size=(\d+)") == [2] * 5
    assert printed(ANNEAL, r"samples=(\d+)") == [32] * 5
    assert printed(ANNEAL, r"resumed from .*/cpu_2/(\d+)\.pt") == [10]
    assert printed(MAIN, r" lr=(\S+)") == [0, 0.1, *[0.2] * 8]
    assert printed(ANNEAL, r" lr=(\S+)") == [0.2, 0.16, 0.12, 0.08, 0.04]
    [held] = printed(f"{MAIN}--eval", r"checkpoint 10 scores (\S+)")
    [annealed] = printed(f"{ANNEAL}--eval", r"checkpoint 15 scores (\S+)")
    assert annealed < held
