"""When a trainer has hung, which failures are not restarted, and which nodes fail their check."""

import shutil
from types import SimpleNamespace

import pytest

from matrix.run.runner.decisions import is_a_nodes_fault
from matrix.run.runner.hangs import HangClock
from matrix.run.runner.node_check import (
    Answer,
    check_room,
    check_this_node,
    failed_nodes,
    node_with_gpu_fault,
)
from matrix.run.runner.output import Output
from matrix.run.runner.system import Refused
from tests.run.runner.units.jobs import attempt, job

LAST_STEP = 100
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
DISK_FULL = "OSError: [Errno 28] No space left on device\n"


def minutes_until_overdue(clock, *gaps_min, step=0):
    """Print a step after each gap, and then nothing. None if a day of that is not a hang."""
    for gap in gaps_min:
        for _ in range(gap * 6):
            clock.tick(10, step or None)
            assert not clock.is_overdue(LAST_STEP)
        clock.tick(0, step := step + 1)
    for ticks in range(1, 24 * 360):
        clock.tick(10, step or None)
        if clock.is_overdue(LAST_STEP):
            return ticks / 6
    return None


@pytest.mark.parametrize(
    ("timeout_s", "gaps_min", "expected"),
    [
        (None, [], None),  # a slow start
        (None, [1], None),
        (None, [1, 1], 30),
        (None, [1, 1, 25, 1], 125),  # an evaluation
        (None, [1, 90], 450),  # a long logging interval
        (None, [0] * LAST_STEP, None),  # what a script does after training
        (600, [], None),
        (600, [120], 10),
        (0, [1, 1], None),
    ],
)
def test_when_silence_is_a_hang(timeout_s, gaps_min, expected):
    assert minutes_until_overdue(HangClock(timeout_s), *gaps_min) == expected


def test_an_earlier_attempt_s_longest_gap_counts():
    assert minutes_until_overdue(HangClock(None, longest_gap_s=1200), 1, 1) == 100


def test_a_suspended_job_has_not_hung():
    clock = HangClock(600)
    clock.tick(1, 1)
    clock.tick(86400, 1)
    assert not clock.is_overdue(LAST_STEP)


def test_a_progress_bar_at_0_is_not_a_step():
    output = Output([])
    output.take("  0%|          | 0/100 [00:00<?, ?it/s]\r", LAST_STEP)
    assert output.step is None
    output.take(" 51%|#####     | 51/100 [00:01<00:01, 50it/s]\r", LAST_STEP)
    assert output.first_step == 51


def steps(*losses):
    return "".join(f"jobmatrix: step={n} loss={loss}\n" for n, loss in enumerate(losses, start=1))


def faults_in(text):
    output = Output([])
    output.take(text, LAST_STEP)
    return output.faults


@pytest.mark.parametrize(
    ("text", "has_crashed", "why"),
    [
        (steps(2) + DISK_FULL, True, "the disk is full"),
        (DISK_FULL + steps(2), True, ""),  # it trained on
        (steps(2) + DISK_FULL, False, ""),
        ("unable to write to file </torch_1_2>: No space left on device (28)\n", True, ""),
        ("RuntimeError: world_size (6) is not divisible by 4\n", True, "the trainer refuses"),
        ('    raise RuntimeError(f"world_size ({n}) is not divisible by {m}")\n', True, ""),
        (steps(2, "nan", "nan", "nan"), False, "the loss has diverged"),
        (steps(2, "nan"), True, "the loss has diverged"),
        (steps(2, "nan"), False, ""),
        (steps("inf", "inf", "inf", 2), True, ""),  # fp16 found its scale
        (steps(2, "nan") + ECC, True, ""),
    ],
)
def test_what_another_attempt_would_only_repeat(text, has_crashed, why):
    found = faults_in(text).at_the_end(has_crashed=has_crashed)
    assert found.startswith(why) if why else not found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[rank3]: {ECC}", ["b"]),
        (f"{ECC}srun: error: b: task 1: Terminated\nsrun: error: a: task 0: Exited\n", ["a"]),
        (ECC, []),
    ],
)
def test_only_a_node_that_is_known_is_blamed_for_a_gpu_fault(text, expected):
    torchrun = job(command="train.py", launcher="torchrun")
    assert list(node_with_gpu_fault(torchrun, ["a", "b"], faults_in(text))) == expected


@pytest.mark.parametrize(
    ("answers", "has_gpus", "expected"),
    [
        ({"a": Answer(8), "b": Answer(7)}, False, {"b": "it shows 7 of 8 GPUs"}),
        ({"a": Answer(0), "b": Answer(0)}, False, {}),
        ({"a": Answer(0), "b": Answer(None)}, True, {"a": "it shows 0 of 8 GPUs"}),
        ({"a": Answer(8)}, True, {"b": "it could not run the check"}),
    ],
)
def test_which_nodes_fail(answers, has_gpus, expected):
    assert failed_nodes(["a", "b"], answers, 8, has_gpus=has_gpus) == expected


def test_a_node_must_write_in_the_directory_and_leaves_nothing_there(tmp_path):
    assert not check_this_node(str(tmp_path)).problem
    assert not list(tmp_path.iterdir())
    assert "it cannot write to" in check_this_node(str(tmp_path / "not mounted")).problem


def test_when_every_node_fails_the_fault_is_the_job_s():
    bad = attempt(0, 0, "bad-node")
    assert is_a_nodes_fault(1, 2, [bad])
    assert not is_a_nodes_fault(2, 2, [bad])
    assert is_a_nodes_fault(1, 1, [bad])
    assert not is_a_nodes_fault(1, 1, [bad, bad])


def test_a_checkpoint_needs_room(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=2**31))
    check_room(tmp_path, 2)
    with pytest.raises(Refused, match=r"2\.0 GiB free, and a checkpoint takes about 3 GiB"):
        check_room(tmp_path, 3)
