"""`submit --smoke`, with real jobs on this machine."""

import pytest

from matrix.api import solve
from matrix.cli.smoke import solve_smoke
from matrix.cli.submit import runner_jobs
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.spec.load import load_spec
from matrix.plan.spec.selection import select
from matrix.run.logs.smoke import CHECKS
from matrix.run.runner.trainer import trainer_flags
from tests.run.operating.scenario import BROKEN_TRAINERS
from tests.run.runner.local import ANNEAL, PHASE, TRAINER

LONG = {**PHASE, "steps": 100_000}


def smoke(project, *flags):
    result = project.submit("--smoke", "--format", "json", *flags)
    assert result.out, result.err
    return result.status, result.json["jobs"]


@pytest.mark.slow
def test_a_healthy_sweep_is_tested_once_through_every_phase_apart_from_the_real_run(project):
    phases = [{**LONG, "lr": [0.1, 0.2]}, ANNEAL]
    project.define(phases=phases)
    status, jobs = smoke(project)
    assert status == 0
    assert [[job[check] for check in CHECKS] for job in jobs] == [[True] * 5] * 2
    assert jobs[0]["step_s"] == 0.1
    [trace] = project.submission.directory.glob("*_smoke/trace")
    trained = [line.split()[1:3] for line in trace.read_text().splitlines()]
    assert trained == [["main" if n <= 20 else "anneal", str(n)] for n in range(1, 27)]

    assert "nothing has been submitted" in project.jobmatrix("status").err
    assert "is a smoke test, which no run continues" in project.resume().err


@pytest.mark.slow
def test_a_phase_from_which_runs_branch_is_listed_once(project):
    project.define(phases=[PHASE, {**ANNEAL, "global_batch": [8, 16]}])
    status, jobs = smoke(project)
    assert (status, len(jobs), len({job["name"] for job in jobs})) == (0, 3, 3)


@pytest.mark.slow
def test_a_users_own_directory_is_not_touched(project, monkeypatch):
    real = project.directory / "real"
    real.mkdir()
    monkeypatch.setenv("JOBMATRIX_DIR", str(real))
    project.define(variables={"CHECKPOINT_DIR": str(real)})
    assert smoke(project)[0] == 0
    assert not list(real.iterdir())


@pytest.mark.parametrize(
    "launch",
    [
        {"command": "train.py --save /real/run"},
        {"command": "train.py --checkpoint-dir=/real/run"},
        {"progress": "cat /real/run/step"},
    ],
)
def test_a_command_that_saves_elsewhere_is_refused(project, launch):
    project.define(launch=launch)
    result = project.submit("--smoke")
    assert result.status == 1
    assert "/real/run" in result.err
    assert not project.submissions


def test_a_trainer_that_is_not_told_where_to_save_is_refused(project):
    project.define(launch={"command": "train.py config/gpt2.py", "progress": None})
    result = project.submit("--smoke")
    assert result.status == 1
    assert "could overwrite the real run's checkpoints" in " ".join(result.err.split())
    assert not project.submissions


@pytest.mark.slow
def test_a_trainer_that_ignores_its_last_step_is_stopped(project):
    project.define(TRAINER.replace("< STEPS", "< 99"), phases=[LONG])
    project.write("hold-at", 12)
    status, [job] = smoke(project)
    assert (status, job["starts"], job["resumes"]) == (1, True, None)
    assert "it trained past step 10" in job["cause"]


@pytest.mark.slow
def test_a_trainer_that_starts_over_and_logs_seldom_is_not_said_to_resume(project):
    starts_over = BROKEN_TRAINERS[3][1]
    seldom = starts_over.replace('echo "jobmatrix', '((step % 10)) || echo "jobmatrix')
    project.define(seldom, phases=[LONG])
    assert smoke(project)[1][0]["resumes"] is None


@pytest.mark.slow
@pytest.mark.parametrize(("check", "trainer", "cause"), BROKEN_TRAINERS, ids=lambda text: text[:9])
def test_each_fault_is_caught_with_its_cause(project, check, trainer, cause):
    project.define(trainer, phases=[LONG], local={"restarts": 5})
    status, [job] = smoke(project)
    assert status == 1
    assert [name for name in CHECKS if job[name] is False] == [check]
    assert cause in job["cause"]


@pytest.mark.slow
def test_what_a_silent_trainer_does_not_show_is_not_called_fine(project):
    project.define('true "$CHECKPOINT_DIR"', launch={"progress": None})
    result = project.submit("--smoke")
    assert result.out.splitlines()[1].split()[:6] == ["t--box", *"?????"]
    assert "Saving and resuming were not tried" in result.out


@pytest.mark.parametrize(
    ("workload", "flags"),
    [
        ("llama2-7b", ("--log-interval 1", "--lr-warmup-iters 2", "--override-opt-param-sched")),
        ("llama3-8b", ("is_trial=True", "is_continued=True", "save_steps=10")),
    ],
)
def test_a_real_trainer_is_told_to_log_and_save_with_the_real_layout(workload, flags):
    solution = solve(select(load_spec(workload), nodes=[8]))
    short, tests = solve_smoke(solution, Evidence())
    assert [job.setup for job in short][:2] == [solution[0].setup] * 2
    assert (tests[0].first.last_step, tests[0].resumed.last_step) == (10, 20)
    first, resumed, *_ = runner_jobs(short)
    assert first.trains == resumed.trains
    for job in (first, resumed):
        words = " ".join([*trainer_flags(job, 10), *job.plan.environment.values()])
        assert [flag for flag in flags if flag not in words] == []
