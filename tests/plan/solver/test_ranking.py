"""`auto` follows a measurement over an estimate."""

from dataclasses import replace

import pytest

from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence, Record
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.search import Search
from matrix.plan.solver.sweep import expand
from tests.plan.solver.test_search import AUTO, estimated

SPACE = expand(estimated(4, AUTO, trainer="megatron"))[0].space
FIRST, SECOND, THIRD = Search(SPACE, Evidence()).shortlist(3)
SECONDS = step_seconds(FIRST)


def ran(setup, step_s, **figures):
    return Record(job="ran", key=SetupKey.of(setup), step_s=step_s, **figures)


def chosen(*records, space=SPACE):
    return Search(space, Evidence(records)).best()


def test_the_fastest_recorded_layout_wins_however_small_its_lead():
    assert chosen(ran(FIRST, 10), ran(SECOND, 11), ran(THIRD, 9.9)) == THIRD


def test_a_slow_cluster_is_no_reason_to_leave_the_only_layout_that_ran():
    assert chosen(ran(FIRST, 3 * SECONDS)) == FIRST


def test_a_layout_that_ran_beats_an_estimate_that_is_hardly_faster():
    assert chosen(ran(SECOND, 1.5 * SECONDS)) == SECOND


def test_one_run_of_a_poor_layout_does_not_hold_auto_to_it():
    poor = SPACE.candidate(replace(FIRST.training, tp=8, pp=4, recompute="full"), 1)
    assert chosen(ran(poor, step_seconds(poor))) == FIRST
    assert chosen(ran(poor, 0.9 * SECONDS)) == poor


def test_a_run_that_filled_its_gpu_is_not_followed():
    assert chosen(ran(FIRST, 10), ran(SECOND, 8, total_gib=78)) == FIRST


@pytest.mark.parametrize("change", [{"nodes": 8}, {"gradient_steps": 2 * SECOND.gradient_steps}])
def test_runs_of_another_job_choose_nothing(change):
    assert chosen(ran(FIRST, 10), ran(replace(SECOND, **change), 1)) == FIRST


def test_what_the_spec_fixes_stays_fixed():
    fixed = replace(SPACE, setup=FIRST, auto=())
    assert chosen(ran(FIRST, 10), ran(SECOND, 5), space=fixed).training == FIRST.training


def test_a_larger_max_micro_batch_is_taken_until_it_proves_slower():
    bounded = replace(SPACE, setup=FIRST, auto=(), max_micro_batch=2)
    small, large = (bounded.candidate(FIRST.training, size) for size in (1, 2))
    assert chosen(ran(small, 1), space=bounded) == large
    assert chosen(ran(small, 1), ran(large, 2), space=bounded) == small
