"""The shipped constants, against published runs."""

from dataclasses import fields
from statistics import mean

import pytest

from benchmarks.calibration import calibrated_error, scaling_pairs
from benchmarks.organisations import share_by_organisation, typical_errors
from benchmarks.speed import error, flat_error, is_in_range, left_out_ratios
from benchmarks.speed_runs import (
    by_organisation,
    by_source,
    median_error,
    modern_runs,
    published_runs,
    read_rows,
)
from matrix.catalog.lookup import entries
from matrix.plan.estimate.fitted import Constants, fitted
from matrix.plan.estimate.speed import estimate_speed, step_seconds

RUNS, MODERN = published_runs(), modern_runs()
ORGANISATIONS = list(by_organisation(RUNS + MODERN).values())


def error_of(runs):
    return median_error(run.speed_ratio(step_seconds) for run in runs)


def test_the_fit_is_of_this_model():
    assert set(fitted()["constants"]) == {field.name for field in fields(Constants)}
    assert set(fitted()["runtimes"]) <= set(entries("runtimes"))


def test_only_nvidias_and_pytorchs_modern_runs_are_fitted():
    assert {run.organisation for run in MODERN if run.for_fitting} == {"NVIDIA", "pytorch"}


def test_the_saved_predictions_are_those_of_this_model():
    """Without an organisation that is never fitted, the fit is the shipped one."""
    assert set(left_out_ratios()) == {run.id for run in RUNS + MODERN}
    unfitted = [runs for runs in ORGANISATIONS if not any(run.for_fitting for run in runs)]
    assert len(unfitted) > 5
    for run in (run for runs in unfitted for run in runs):
        assert left_out_ratios()[run.id] == pytest.approx(run.speed_ratio(step_seconds), rel=0.01)


def test_an_organisation_left_out_of_the_fit_is_predicted_better_than_by_a_flat_mfu():
    ours = typical_errors(map(error, runs) for runs in ORGANISATIONS)
    flat = typical_errors(map(flat_error, runs) for runs in ORGANISATIONS)
    assert ours[0] <= 0.15
    assert ours[0] < flat[0]
    assert ours[1] < flat[1]


def test_the_ranges_hold_about_three_runs_in_four_with_no_source_left_out():
    assert 0.7 <= mean(map(is_in_range, RUNS + MODERN)) <= 0.8
    assert share_by_organisation(map(is_in_range, runs) for runs in ORGANISATIONS) >= 0.75


def test_fitted_modern_runs_are_within_fifteen_percent():
    assert error_of(run for run in MODERN if run.for_fitting) <= 0.15


def test_llama3_405b_reaches_its_published_tflops():
    rows = [row for row in read_rows("modern-runs.csv") if row["id"].startswith("llama3")]
    assert [float(row["tflops_per_gpu"]) for row in rows] == [430, 400, 380]
    for run in by_source(MODERN)["llama3"]:
        assert run.speed_ratio(step_seconds) == pytest.approx(1, abs=0.15)


def test_fitted_sources_are_within_ten_percent():
    sources = by_source(run for run in RUNS if run.for_fitting).values()
    assert mean(map(error_of, sources)) <= 0.10


@pytest.mark.parametrize(("nodes", "hours"), [(1, 58.4), (4, 15.35), (16, 3.94), (64, 1.124)])
def test_bert_on_dgx2h_takes_the_published_hours(nodes, hours):
    [run] = [run for run in RUNS if run.seconds == 3600 * hours and run.setup.nodes == nodes]
    estimated = sum(estimate_speed(setup, steps).hours for setup, steps in run.phases)
    assert estimated == pytest.approx(hours, rel=0.15)


def test_the_layout_ranked_first_is_nearly_the_fastest_one_tried():
    def per_sample(run, seconds):
        return seconds / run.setup.global_batch

    trials = by_source(RUNS)["bloom"]
    chosen = min(trials, key=lambda run: per_sample(run, step_seconds(run.setup)))
    fastest = min(per_sample(run, run.seconds) for run in trials)
    assert per_sample(chosen, chosen.seconds) < 1.05 * fastest


def test_one_measured_run_predicts_its_series_within_five_percent():
    assert calibrated_error(list(scaling_pairs(RUNS))) <= 0.05
