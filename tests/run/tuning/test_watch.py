"""When a running trial counts as hung."""

import pytest

from matrix.run.logs.tail import Tail
from matrix.run.tuning.watch import TrialWatch


def watched(*looks, **keys):
    """Each look is a time, the size of the log, and the last step in it."""
    watch = TrialWatch(started_at=1000, **keys)
    for seconds, log_bytes, step in looks:
        watch.observe(1000 + seconds, log_bytes, Tail(step=step))
    return watch


@pytest.mark.parametrize(("now", "has_hung"), [(399, False), (401, True)])
def test_with_no_other_trial_its_own_time_so_far_is_the_measure(now, has_hung):
    assert watched((100, 50, 5), (now, 50, 5)).has_hung(0, None) == has_hung


def test_warnings_that_repeat_are_no_progress_once_it_has_trained():
    assert watched((100, 50, 5), (500, 900, 5)).has_hung(0, None)
    assert not watched((100, 50, None), (500, 900, None)).has_hung(100, None)


@pytest.mark.parametrize("step", [None, 1])
def test_a_slow_start_is_judged_only_by_another_trial(step):
    watch = watched((10, 50, step), (1000, 50, step))
    verdicts = [watch.has_hung(longest_s, None) for longest_s in (0, 400, 300)]
    assert verdicts == [False, False, True]


def test_a_trial_that_was_taken_over_is_not_judged_by_the_time_since_then():
    assert not watched((1, 50, 5), (500, 50, 5), saw_the_start=False).has_hung(0, None)


def test_the_specs_hang_timeout_adds_patience_or_turns_the_check_off():
    watch = watched((100, 50, 5), (1000, 50, 5))
    assert [watch.has_hung(0, minutes) for minutes in (1, 20, 0)] == [True, False, False]
    assert not watched((100, 50, 5), (300, 50, 5)).has_hung(0, 1)


def test_a_progress_bar_without_a_loss_is_not_taken_for_training():
    watch = TrialWatch(started_at=0)
    watch.observe(1, 50, Tail(step=900, last_step=1000))
    assert watch.step == 0
    watch.observe(2, 90, Tail(step=3, last_step=30, loss=2.0))
    assert watch.step == 3
