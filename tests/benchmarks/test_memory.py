"""The memory estimate, against published runs."""

import pytest

from benchmarks.memory import (
    by_organisation,
    outcomes,
    peaks,
    score_rows,
    share_in_range,
    wrong_verdicts,
)
from benchmarks.organisations import is_held_out, typical_errors

SCORES = score_rows()


@pytest.fixture(scope="module")
def runs():
    return outcomes(SCORES)


def test_modern_rows_are_held_out_by_organisation():
    rows = [score.row for score in SCORES if score.row["modern"] == "yes"]
    assert all((row["held_out"] == "yes") == is_held_out(row["source"]) for row in rows)


@pytest.mark.parametrize("held_out", ["yes", "no"])
def test_a_typical_organisations_peaks_are_within_an_eighth(held_out):
    each = by_organisation(peaks(SCORES, held_out=held_out)).values()
    median_error, _ = typical_errors([score.error for score in own] for own in each)
    assert median_error <= 0.125


def test_the_stated_error_holds_about_three_held_out_peaks_in_four():
    assert 0.7 <= share_in_range(peaks(SCORES, held_out="yes")) <= 0.85


def test_no_reported_failure_is_said_to_fit():
    failed = [score for score in SCORES if score.failed]
    assert len(failed) > 15
    assert [score.row["id"] for score in failed if score.memory.verdict == "fits"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "title",
    [
        "Reports of memory",
        "Tuned recipes with experts, fp8 or cp",
        "Ultra-Scale Playbook",
        "The same, with `compiled` where it applies",
    ],
)
def test_at_most_one_run_in_ten_that_worked_is_called_oom(runs, title):
    wrong, total = wrong_verdicts(runs[title], failed=False)
    assert wrong <= total / 10
