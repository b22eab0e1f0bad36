"""Attempts, and the steps of phases that continue."""

import pytest
import yaml

from matrix import render, select, solve
from matrix.text.numbers import HOUR
from tests.specs import load, messages, solved, spec_text

PHASE = {"global_batch": 256, "lr": "1e-3", "seq_len": 1024, "micro_batch": 4}
CONTINUED = [
    {"name": "a", **PHASE, "steps": 100},
    {"name": "b", **PHASE, "global_batch": 512, "tokens": 512 * 1024 * 30, "continues": True},
    {"name": "c", **PHASE, "steps": 7, "continues": True},
    {"name": "d", **PHASE, "steps": 5},
]


def long_run(trainer="megatron", steps=300_000, **slurm):
    top = {"model": "gpt2", "trainer": trainer, "node_types": {"DGXA100": {"nodes": [1]}}}
    return solved({**PHASE, "steps": steps}, slurm={"max_time": "4h", **slurm}, **top)


def test_the_warning_about_a_limit_names_the_cure():
    [warning] = messages(long_run(), "warning")
    assert "set restarts to auto" in warning
    assert long_run(restarts="auto").problems == ()


def test_start_up_and_saving_count_in_the_hours():
    alone, job = long_run()[0], long_run(restarts="auto")[0]
    training_min = alone.speed.hours * HOUR
    assert (job.attempts - 1) * 225 < training_min <= job.attempts * 225  # 4h - 5m - 10m
    assert job.speed.hours * HOUR == pytest.approx(training_min + 15 * job.attempts - 10)
    assert job.speed.gpu_hours == pytest.approx(8 * job.speed.hours)
    assert (job.speed.step_s, job.time_limit_min) == (alone.speed.step_s, 4 * HOUR)


def test_a_trainer_that_cannot_save_on_a_signal_loses_half_an_interval():
    trainer = {"base": "megatron", "saves_on_signal": False}
    job, signalled = long_run(trainer, restarts="auto")[0], long_run(restarts="auto")[0]
    assert job.save_steps * job.speed.step_s <= 30 * 60 < signalled.save_steps * job.speed.step_s
    assert job.speed.hours > signalled.speed.hours


@pytest.mark.parametrize("steps", [10, 300_000, 3_000_000])
def test_auto_allows_for_the_estimate_s_slow_end(steps):
    job = long_run(steps=steps, restarts="auto")[0]
    assert 1 + job.restarts >= max(job.attempts * (1 + job.speed.error), job.attempts + 2)
    assert job.variables["JOBMATRIX_RESTARTS"] == str(job.restarts)


@pytest.mark.parametrize(
    ("slurm", "warning"),
    [
        ({"restarts": 1}, "attempts of 4h, but restarts allows 1 + 1; set it to auto"),
        ({"restarts": "auto", "save_time": "4h"}, "leaves no time to train"),
    ],
)
def test_restarts_that_cannot_finish(slurm, warning):
    assert [
        warning in problem.full_message
        for problem in long_run(**slurm).problems
        if problem.rule == "time-limit"
    ] == [True]


def test_gitlab_s_timeout_covers_every_attempt_and_its_queueing():
    pipeline = yaml.safe_load(render(long_run(restarts=5)))
    assert pipeline["demo--DGXA100"]["timeout"] == "7d"  # 6 x (4h + 24h)


def test_no_restarts_are_the_same_as_none():
    assert long_run(restarts=0)[0].to_json() == long_run()[0].to_json()


def test_a_trial_never_restarts():
    solution = solve(long_run(restarts="auto").spec, candidates=1)
    assert (solution[0].restarts, "--no-requeue" in render(solution)) == (0, True)


def test_plan_shows_the_attempts(jobmatrix, write):
    job = long_run(restarts=99)[0]
    top = {"model": "gpt2", "trainer": "megatron", "node_types": {"DGXA100": {"nodes": [1]}}}
    text = spec_text({**PHASE, "steps": 300_000}, slurm={"max_time": "4h", "restarts": 99}, **top)
    assert f" {job.attempts} of 100 " in jobmatrix("plan", write("a.yaml", text)).out


def test_a_continuing_phase_counts_on_also_when_it_is_selected_alone():
    spec = load(spec_text(phases=CONTINUED))
    assert [(job.steps, job.last_step) for job in solve(spec)] == [
        (100, 100),
        (30, 130),
        (7, 137),
        (5, 5),
    ]
    [job] = solve(select(spec, phases=["c"]))
    assert (job.first_step, job.last_step, job.needs) == (130, 137, None)


def test_an_excluded_phase_is_not_counted():
    solution = solved(phases=CONTINUED[:3], exclude=[{"phase": "b"}])
    assert [job.last_step for job in solution] == [100, 107]
    solution = solved(phases=CONTINUED[:3], exclude=[{"phase": "a"}])
    assert [(job.continues, job.last_step) for job in solution] == [(False, 30), (True, 37)]
