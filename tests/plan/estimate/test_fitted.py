"""The shipped constants, against published runs."""

from dataclasses import fields
from statistics import mean, median

import pytest

from benchmarks.calibration import calibrated_error, scaling_pairs
from benchmarks.held_out import is_held_out
from benchmarks.speed import is_in_range
from benchmarks.speed_runs import by_source, median_error, modern_runs, published_runs, read_rows
from benchmarks.speed_sweeps import chosen_slowdown, sweeps
from matrix.catalog.lookup import entries
from matrix.plan.estimate.fitted import Constants, fitted
from matrix.plan.estimate.speed import estimate_speed, step_seconds

RUNS, MODERN = published_runs(), modern_runs()


def error_of(runs):
    return median_error(run.speed_ratio(step_seconds) for run in runs)


def test_the_fit_is_of_this_model():
    assert set(fitted()["constants"]) == {field.name for field in fields(Constants)}
    assert set(fitted()["runtimes"]) <= set(entries("runtimes"))


def test_only_nvidias_and_pytorchs_modern_runs_are_fitted():
    held_out = {run.source for run in MODERN if not run.for_fitting}
    assert held_out == {"llama3", "mptfp8", "pith", "primus", "simumax", "simumaxmoe"}
    rows = read_rows("modern-runs.csv")
    assert [run.for_fitting for run in MODERN] == [not is_held_out(row["source"]) for row in rows]


def test_held_out_dense_sources_are_no_worse_than_in_the_first_release():
    unseen = [run for run in RUNS if not run.for_fitting and run.source != "lucie"]
    errors = [error_of(group) for group in by_source(unseen).values()]
    assert median(errors) <= 0.112
    assert mean(errors) <= 0.253
    assert error_of(unseen) <= 0.068


def test_fitted_modern_runs_are_within_fifteen_percent():
    assert error_of(run for run in MODERN if run.for_fitting) <= 0.15


# The aim is 15%. A larger bound records a miss that docs/speed.md reports, so that it cannot grow.
@pytest.mark.parametrize(
    ("source", "bound"),
    [
        ("llama3", 0.15),
        ("pith", 0.15),
        ("primus", 0.15),
        ("mptfp8", 0.23),
        ("simumax", 0.37),
        ("simumaxmoe", 0.34),
    ],
)
def test_held_out_modern_runs(source, bound):
    runs = by_source(MODERN)[source]
    assert error_of(runs) <= bound
    assert mean(map(is_in_range, runs)) >= 0.7


def test_llama3_405b_reaches_its_published_tflops():
    rows = [row for row in read_rows("modern-runs.csv") if row["id"].startswith("llama3")]
    assert [float(row["tflops_per_gpu"]) for row in rows] == [430, 400, 380]
    for run in by_source(MODERN)["llama3"]:
        assert run.speed_ratio(step_seconds) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_the_chosen_layout_is_nearly_the_fastest_one_tried():
    slowdowns = {name: list(map(chosen_slowdown, groups)) for name, groups in sweeps().items()}
    for name in ("BLOOM", "llm-foundry", "SimuMax"):
        assert mean(slowdowns[name]) <= 0.03
    assert median(slowdowns["Ultra-Scale Playbook"]) <= 0.03
    # The aim is 8%. These record the misses that docs/speed.md reports.
    assert mean(slowdowns["Ultra-Scale Playbook"]) <= 0.29
    assert mean(slowdowns["Aleph Alpha"]) <= 0.11


def test_fitted_sources_are_within_ten_percent():
    sources = by_source(run for run in RUNS if run.for_fitting).values()
    assert mean(map(error_of, sources)) <= 0.10


@pytest.mark.parametrize(("nodes", "hours"), [(1, 58.4), (4, 15.35), (16, 3.94), (64, 1.124)])
def test_bert_on_dgx2h_takes_the_published_hours(nodes, hours):
    [run] = [run for run in RUNS if run.seconds == 3600 * hours and run.setup.nodes == nodes]
    estimated = sum(estimate_speed(setup, steps).hours for setup, steps in run.phases)
    assert estimated == pytest.approx(hours, rel=0.15)


def test_the_range_holds_most_runs_that_the_fit_never_saw():
    # Lucie's trials, all from one slow cluster, fall outside it; docs/speed.md reports that.
    unseen = [run for run in RUNS if not run.for_fitting and run.source != "lucie"]
    assert mean(map(is_in_range, unseen)) >= 0.7


def test_the_layout_ranked_first_is_nearly_the_fastest_one_tried():
    def per_sample(run, seconds):
        return seconds / run.setup.global_batch

    trials = by_source(RUNS)["bloom"]
    chosen = min(trials, key=lambda run: per_sample(run, step_seconds(run.setup)))
    fastest = min(per_sample(run, run.seconds) for run in trials)
    assert per_sample(chosen, chosen.seconds) < 1.05 * fastest


def test_one_measured_run_predicts_its_series_within_five_percent():
    assert calibrated_error(list(scaling_pairs(RUNS))) <= 0.05
