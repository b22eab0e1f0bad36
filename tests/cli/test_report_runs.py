"""`report` on runs of several phases, and on jobs that were submitted more than once."""

from pathlib import Path

import pytest

from tests.cli.test_report import LOSSES, blamed, column, jobs, save
from tests.run.logs.samples import new_oom, training

SPEC = """
    name: demo
    model: gpt2
    trainer: generic
    node_types:
      DGX1: {nodes: [1, 2]}
    phases:
      - {name: main, seq_len: 1024, global_batch: 512, lr: [1e-4, 6e-4], steps: 20}
      - {name: anneal, continues: true, seq_len: 1024, global_batch: 512, lr: 1e-5, steps: 20}
"""
ALREADY_FINISHED = "jobmatrix-progress: step=40 last_step=20\nSlurm job 9: COMPLETED\n"


def trained(job, scale=1.0, start=None, suffix=""):
    start = job.last_step - 20 if start is None else start
    losses = [scale * loss for loss in LOSSES][start - job.last_step :]
    line = "jobmatrix-attempt: attempt=1"
    return (
        f"Checkpoints: /runs/{job.run}\n{line} step={start} time={1000 + 100 * start}\n"
        + training(losses, 4, first=start + 1, suffix=suffix)
        + f"{line} ended=exit-0 step={job.last_step} time=9000 next=finished\n"
    )


@pytest.fixture
def sweep(jobmatrix, write):
    """Four runs of two phases. Those with the higher learning rate have half the loss."""
    write("spec.yaml", SPEC)
    for job in (solved := jobs()):
        save(job, trained(job, 0.5 if "6e-4" in job.name else 1), f"{job.name}.1.log")
    return solved


@pytest.fixture(params=[["--spec", "spec.yaml"], []], ids=["spec", "alone"])
def report(jobmatrix, request):
    return lambda: jobmatrix("report", "logs", "--format", "json", *request.param)


def row(result, job):
    return next(each for each in result.json["jobs"] if each["name"] == job.name)


def test_losses_are_compared_only_if_the_earlier_phases_agree(sweep, report):
    result = report()
    assert (result.status, column(result, "loss_deviation")) == (0, [0] * 8)
    late = next(job for job in sweep if job.needs and "6e-4" in job.name)
    save(late, trained(late, 0.6), f"{late.name}.1.log")
    assert blamed(report()) == [(late.name, "loss")]


def test_a_phase_whose_past_is_unknown_is_not_compared(sweep, jobmatrix):
    logs = [f"logs/{job.name}.1.log" for job in sweep if job.needs]
    result = jobmatrix("report", *logs, "--format", "json")
    assert (result.status, column(result, "loss_deviation")) == (0, [None] * 4)


@pytest.mark.parametrize("text", [ALREADY_FINISHED, "", "Slurm job 9: CANCELLED\n"])
@pytest.mark.parametrize("has_job_line", [True, False])
def test_a_finished_job_keeps_its_results_beside_a_newer_empty_log(
    sweep, report, text, has_job_line
):
    before = report().json
    path = save(sweep[0], text, f"{sweep[0].name}.9.log")
    if not has_job_line:
        path.write_text(text)
    assert report().json == before


@pytest.mark.parametrize(
    ("text", "status"), [(new_oom(), "failed"), ("Checkpoints: /runs/other\n", "unfinished")]
)
def test_a_newer_failure_or_another_run_is_not_hidden(sweep, report, text, status):
    save(sweep[0], text, f"{sweep[0].name}.9.log")
    assert row(report(), sweep[0])["status"] == status


def test_a_job_that_trained_no_step_is_not_fine(sweep, report):
    save(sweep[0], ALREADY_FINISHED, f"{sweep[0].name}.1.log")
    result = report()
    assert (result.status, blamed(result)) == (1, [(sweep[0].name, "unfinished")])
    assert "trained no step" in row(result, sweep[0])["reason"]


def test_a_log_that_shows_no_step_either_way_gets_a_warning(sweep, report):
    save(sweep[0], "Slurm job 9: COMPLETED\n", f"{sweep[0].name}.1.log")
    assert [(p["rule"], p["severity"]) for p in report().json["problems"]] == [
        ("no-steps", "warning")
    ]


def test_steps_of_the_wrong_batch_are_not_forgiven_by_a_resume(sweep, report):
    job = sweep[0]
    save(job, training(LOSSES[:10], 4, suffix=" global_batch=256"), f"{job.name}.1.log")
    save(job, trained(job, start=10), f"{job.name}.2.log")
    assert blamed(report()) == [(job.name, "batch-mismatch")]


def test_a_job_that_was_cancelled_in_the_queue_is_listed(sweep, report):
    Path(f"logs/{sweep[-1].name}.1.log").write_text("Slurm job 9: CANCELLED\n")
    assert [rule for _, rule in blamed(report())] == ["unfinished"]
