import pytest

from matrix.run.runner.backends.slurm import why_slurm_ends
from matrix.run.runner.decisions import Ending, Goal, decide
from tests.run.runner.units.jobs import attempt


@pytest.mark.parametrize(
    ("history", "is_clean", "expected", "why"),
    [
        ([(0, 10, "exit-0")], True, "finished", ""),
        ([(0, 4, "exit-0")], True, "restart", ""),
        ([(0, 4, "exit-1")], False, "restart", ""),
        ([(0, 10, "exit-1")], False, "restart", ""),
        ([(0, 10, "exit-1"), (10, 10, "exit-0")], True, "finished", ""),
        ([(0, 11, "exit-0")], True, "stop", "past the last"),
        ([(0, 4, "cancelled")], False, "stop", "it was cancelled, at step 4 of 10"),
        ([(0, 0, "exit-1")], False, "restart", ""),
        ([(0, 0, "exit-1"), (0, 0, "exit-0")], True, "stop", "saved nothing new"),
        ([(0, 0, "time-limit")] * 2, False, "stop", "saved nothing new"),
        ([(0, 0, "exit-1"), (0, 2, "exit-1"), (2, 2, "exit-1")], False, "restart", ""),
        ([(0, 0, "preempted"), (0, 0, "lost"), (0, 0, "requeued")], False, "restart", ""),
        ([(0, 0, "preempted"), (0, 0, "exit-1")], False, "restart", ""),
        ([(0, 0, "exit-1"), (0, 0, "lost"), (0, 0, "exit-1")], False, "stop", "nothing new"),
        ([(n, n + 1, "exit-1") for n in range(4)], False, "stop", "used up its 3 restarts"),
    ],
)
def test_a_job_that_restarts(history, is_clean, expected, why):
    attempts = [attempt(*entry, number=n) for n, entry in enumerate(history, start=1)]
    ending = Ending(attempts[-1].outcome, is_clean, attempts[-1].end_step)
    decision = decide(Goal(last_step=10, restarts=3, must_save=True), ending, attempts)
    assert (decision.next, why in decision.why) == (expected, True)


LATER = {"inherited_step": 6, "counts_from_0": True}


@pytest.mark.parametrize(
    ("goal", "ending", "why"),
    [
        ({}, {"saved_step": 10}, None),
        ({}, {"saved_step": None}, None),
        ({}, {"saved_step": 0}, None),
        ({"must_save": True}, {"saved_step": 0}, "step 0 of 10 saved"),
        ({"must_save": True}, {"saved_step": 0, "showed_last_step": True}, None),
        ({}, {"saved_step": 9}, "step 9 of 10 saved"),
        ({}, {"saved_step": 9, "showed_last_step": True}, None),
        ({"is_continued": True}, {"saved_step": 9, "showed_last_step": True}, "a later job needs"),
        ({}, {"saved_step": None, "stopped_short_at": 3}, "after step 3 of 10"),
        ({}, {"saved_step": 10, "fault": "wrong batch"}, "wrong batch"),
        (LATER, {"saved_step": 6}, "another phase's"),
        (LATER, {"saved_step": 10, "showed_last_step": True}, "another phase's"),
        (LATER, {"saved_step": 10, "began_anew": True}, None),
        (LATER, {"saved_step": 6, "began_anew": True, "showed_last_step": True}, None),
        ({**LATER, "inherited_step": 10}, {"saved_step": 10}, "another phase's"),
        ({**LATER, "inherited_step": 20}, {"saved_step": 20}, "another phase's"),
    ],
)
def test_a_single_attempt_that_exits_with_0(goal, ending, why):
    decision = decide(Goal(10, **goal), Ending("exit-0", True, **ending), [attempt(0, 0)])
    assert decision.next == ("stop" if why else "finished")
    assert (why or "") in decision.why


PREEMPTED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO PREEMPTION ***"
GRACE = "PreemptTime=2026-01-01T10:00:00"


@pytest.mark.parametrize(
    ("job", "output", "expected"),
    [
        ("JobState=RUNNING Reason=None Restarts=0 PreemptTime=None", "", ""),
        ("JobState=COMPLETING Reason=None Restarts=1 PreemptTime=None", "", "requeued"),
        ("JobState=COMPLETING Reason=TimeLimit Restarts=0 PreemptTime=None", "", "time-limit"),
        ("JobState=COMPLETING Reason=None Restarts=0 PreemptTime=None", "", "cancelled"),
        (f"JobState=RUNNING Reason=None Restarts=0 {GRACE}", "", "preempted"),
        (f"JobState=COMPLETING Reason=None Restarts=0 {GRACE}", PREEMPTED, "preempted"),
        (f"JobState=COMPLETING Reason=None Restarts=0 {GRACE}", "", "cancelled"),
    ],
)
def test_why_slurm_ends_an_attempt(job, output, expected):
    assert why_slurm_ends(job, 1, output) == expected
