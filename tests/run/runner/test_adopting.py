"""Submissions that commit 30729d9 left unfinished: cancelled at step 5, in the second phase."""

import shutil

import pytest

from tests.conftest import ROOT
from tests.run.runner.local import ANNEAL, PHASE
from tests.run.runner.test_runner_copy import pipeline_job, render

UNFINISHED = ROOT / "tests/compatibility/30729d9/unfinished"


@pytest.fixture(params=["20261229-123537-3475", "pipeline-7"])
def old(request, project):
    project.define(phases=[PHASE, ANNEAL])
    return shutil.copytree(UNFINISHED / request.param, project.root / "t" / request.param)


@pytest.mark.parametrize("flags", [(), ("--nodes", "2")])
def test_it_resumes_at_its_step(project, old, flags):
    result = project.resume(*flags)
    assert (result.status, project.steps()) == (0, [6]), result.err
    assert [phase.finished for phase in project.record().phases] == [True, True]


def test_it_is_checked_against_its_logs(project, old):
    project.define(phases=[PHASE, {**ANNEAL, "lr": 0.5, "global_batch": 16}])
    refusal = project.resume()
    assert (refusal.status, project.steps()) == (1, [])
    assert "lr was 0.01, and is now 0.5; global_batch was 8, and is now 16" in refusal.err


def test_also_by_a_pipeline_whose_jobs_know_only_their_own_phase(project, old):
    first, second = render(project, phases=[PHASE, ANNEAL])
    resumed = {"pipeline": "8", "JOBMATRIX_DIR": str(old)}
    assert pipeline_job(project, first, **resumed).returncode == 0
    assert "lr was 0.01" in pipeline_job(project, second, LR="0.5", **resumed).stdout
    assert (pipeline_job(project, second, **resumed).returncode, project.steps()) == (0, [6])


def test_without_logs_it_goes_on_and_says_that_nothing_was_checked(project, old):
    for log in old.glob("logs/*"):
        log.unlink()
    result = project.resume()
    assert (result.status, project.steps()) == (0, [6]), result.out
    assert "no record or log says how step 5 was trained" in result.out
