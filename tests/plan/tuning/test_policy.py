"""The choice of trials, on a made-up cluster whose times and memory differ from the estimates."""

from dataclasses import replace

import pytest

from matrix.plan.estimate.memory import estimate_memory, fits
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence, Record, Run
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.search import Search
from matrix.plan.solver.sweep import expand
from matrix.plan.tuning.candidates import candidates
from matrix.plan.tuning.policy import first_trials, next_trial, winner
from matrix.plan.tuning.trial import Trial, recorded_trials
from tests.plan.solver.test_search import estimated
from tests.specs import load, spec_text

OPEN = {"tp": "auto", "pp": "auto", "sharding": "zero1", "recompute": "none"}


def space_of(spec):
    return expand(spec)[0].space


SPACE = space_of(estimated(2, OPEN, phase={"seq_len": 4096}, trainer="megatron"))
CANDIDATES = candidates(SPACE)
NO_MODEL = candidates(space_of(load(spec_text({"global_batch": 128, "max_micro_batch": None}))))


def tune(run_trial, options=CANDIDATES, most=8):
    trials = [run_trial(setup) for setup in first_trials(options)]
    while len(trials) < most and (setup := next_trial(options, trials)):
        trials.append(run_trial(setup))
    return trials


def cluster(slowdown=lambda setup: 1, memory_factor=1.0, logs_memory=True):
    def run_trial(setup):
        memory = estimate_memory(setup)
        if (gib := memory_factor * memory.total_gib) > memory.capacity_gib:
            return Trial(setup, out_of_memory=True)
        return Trial(setup, step_seconds(setup) * slowdown(setup), gib if logs_memory else None)

    return run_trial


def truly_best(run_trial):
    return winner([run_trial(setup) for setup in CANDIDATES]).setup


def test_candidates_vary_only_what_is_open_and_keep_the_global_batch():
    assert CANDIDATES[0] == Search(SPACE, Evidence()).best()
    assert len(set(CANDIDATES)) == len(CANDIDATES) > 10
    assert all(SPACE.allows(setup) for setup in CANDIDATES)
    fixed = {(s.global_batch, s.training.sharding, s.training.recompute) for s in CANDIDATES}
    assert fixed == {(256, "zero1", "none")}


def test_candidates_include_what_the_memory_estimate_doubts_but_not_the_hopeless():
    memories = [estimate_memory(setup) for setup in CANDIDATES]
    assert {memory.verdict for memory in memories} == {"fits", "tight", "oom"}
    assert max(memory.total_gib / memory.capacity_gib for memory in memories) <= 1.25


@pytest.mark.parametrize(("key", "sizes"), [("micro_batch", [4]), ("max_micro_batch", [4, 2, 1])])
def test_the_users_figure_bounds_the_micro_batch(key, sizes):
    found = candidates(space_of(estimated(model="gpt2", phase={key: 4})))
    assert [setup.micro_batch for setup in found] == sizes


def test_no_trial_is_spent_on_recompute_that_is_not_needed():
    spec = estimated(2, OPEN | {"recompute": "auto"}, phase={"seq_len": 4096}, trainer="megatron")
    found = candidates(space_of(spec))
    assert {setup.training.recompute for setup in found} == {"none", "full"}
    for setup in first_trials(found):
        plain = replace(setup.training, recompute="none", recompute_layers=None)
        assert setup.training == plain or not fits(replace(setup, training=plain))


def test_a_batch_for_each_gpu_gives_every_candidate_one_global_batch():
    phase = {"global_batch": None, "per_gpu_batch": 8}
    found = candidates(space_of(estimated(2, OPEN, phase=phase, trainer="megatron")))
    assert len(found) > 1
    assert len({setup.global_batch for setup in found}) == 1


def test_the_first_trials_start_with_autos_choice_and_should_all_fit():
    first = first_trials(CANDIDATES)
    assert first[0] == CANDIDATES[0]
    assert len(set(first)) == 3
    assert all(map(fits, first))


def test_it_learns_that_an_axis_costs_more_than_estimated():
    run_trial = cluster(lambda setup: 1.4 * setup.training.pp**0.2 / setup.training.tp**0.2)
    assert winner(tune(run_trial)).setup == truly_best(run_trial) != CANDIDATES[0]


@pytest.mark.parametrize("logs_memory", [True, False])
def test_it_finds_a_layout_that_the_estimate_called_too_large(logs_memory):
    run_trial = cluster(memory_factor=0.8, logs_memory=logs_memory)
    best = winner(tune(run_trial)).setup
    assert best == truly_best(run_trial)
    assert not fits(best)


def test_it_finds_a_layout_when_all_the_first_trials_run_out():
    run_trial = cluster(memory_factor=2.2)
    trials = tune(run_trial)
    assert all(trial.out_of_memory for trial in trials[:3])
    assert winner(trials).step_s <= 1.03 * step_seconds(truly_best(run_trial))


def test_without_a_model_it_goes_down_from_the_largest_micro_batch():
    def run_trial(setup):
        step_s = {1: 5.0, 2: 2.0, 4: 3.0}.get(setup.micro_batch)
        return Trial(setup, step_s, out_of_memory=not step_s)

    trials = tune(run_trial, NO_MODEL)
    assert winner(trials).setup.micro_batch == 2
    assert next_trial(NO_MODEL, trials) is None


def test_nothing_larger_than_what_ran_out_is_tried():
    by_size = {setup.micro_batch: setup for setup in NO_MODEL}
    trials = [Trial(by_size[2], out_of_memory=True), Trial(by_size[1], 1.0)]
    assert next_trial(NO_MODEL, trials) is None


@pytest.mark.parametrize("bad_step_s", [None, 50.0], ids=["hangs", "slow node"])
def test_a_trial_on_a_bad_node_gets_one_more_chance(bad_step_s):
    fastest, *others = NO_MODEL
    trials = [Trial(fastest, bad_step_s), *(Trial(s, 1 + 1 / s.micro_batch) for s in others)]
    assert next_trial(NO_MODEL, trials) == fastest
    assert winner([*trials, Trial(fastest, 1.0)]).setup == fastest
    assert next_trial(NO_MODEL, [*trials, Trial(fastest, bad_step_s)]) is None


def test_the_winner_has_memory_to_spare_and_never_ran_out():
    first, second, third = CANDIDATES[:3]
    full, flaky = Trial(first, 1.0, total_gib=78), Trial(second, 2.0)
    trials = [full, flaky, Trial(second, out_of_memory=True), Trial(third, 3.0, total_gib=70)]
    assert winner(trials).setup == third
    assert winner(trials[:3]) is None


def test_recorded_runs_of_this_job_count_as_trials():
    first, second = CANDIDATES[:2]
    runs = Run(status="failed"), Run(status="completed", step_s=2.0)
    records = (
        Record(job="a", key=SetupKey.of(first), step_s=2.0, total_gib=60, runs=runs),
        Record(job="b", key=SetupKey.of(second), out_of_memory=True),
        Record(job="elsewhere", key=SetupKey.of(replace(second, nodes=4)), step_s=1.0),
    )
    assert recorded_trials(SPACE, Evidence(records)) == [
        Trial(first, None, 60),
        Trial(first, 2.0, 60),
        Trial(second, out_of_memory=True),
    ]
