"""Where a continuing phase starts in its data, and what is said when that cannot be helped."""

import pytest

from tests.specs import messages
from tests.trainers.helpers import added_flags
from tests.trainers.recipes import LATER, MAIN, solve_recipe

COMMAND = "t.py --data-path 0.7 web 0.3 code"
KEYS = ("--train-iters", "--train-samples", "--phase-transition-iterations", "--exit-interval")


def continued(trainer, change, command=COMMAND):
    """A second phase of 50 steps, after 100 steps of 64 samples."""
    phases = [{**MAIN, "steps": 100}, {**LATER, "steps": 50, **change}]
    solution = solve_recipe(trainer, command, {"decay": "constant"}, phases)
    return added_flags(solution, solution.jobs[1]), " ".join(messages(solution, "warning"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ["150", None, None, None]),
        # The 6,400 samples so far are 25 of these batches, so it counts from step 75.
        ({"global_batch": 256}, [None, "38401", "75", None]),
        ({"global_batch": 16}, [None, "7200", None, "150"]),
        ({"args": "--data-path 0.7 web 0.3 math"}, [None, "9601", "100", None]),
        ({"args": "--data-path books", "seq_len": 8192}, [None, "9601", "100", None]),
    ],
)
def test_megatron_goes_on_at_the_first_unread_sample(change, expected):
    flags, warnings = continued("megatron", change)
    assert ([flags.get(key) for key in KEYS], warnings) == (expected, "")


@pytest.mark.parametrize(
    ("trainer", "change", "command", "expected"),
    [
        ("megatron", {"seq_len": 8192}, COMMAND, "shuffles the data anew"),
        (
            "megatron",
            {"global_batch": 256},
            f"{COMMAND} --lr-decay-iters 9",
            "39.3M tokens to read",
        ),
        ("nemo", {"args": "dataset.blend=b"}, "t.py", "starts at sample 6,400"),
        ("hf", {"global_batch": 256}, "run_clm.py", "skips 19,200 samples"),
        ("hf", {"global_batch": 16}, "run_clm.py", "repeats 4,800 samples"),
        ("hf", {"args": "--dataset_name b"}, "run_clm.py", "starts at sample 6,400"),
        ("torchtitan", {"args": "--training.dataset b"}, "t.py", "skips as many documents"),
    ],
)
def test_repeated_or_skipped_data_is_announced(trainer, change, command, expected):
    assert expected in continued(trainer, change, command)[1]


def test_bridge_builds_all_the_runs_samples_after_a_smaller_batch():
    flags, warnings = continued("nemo", {"global_batch": 16}, "t.py")
    assert (flags["train.train_iters"], flags["train.exit_interval"], warnings) == (
        "450",
        "150",
        "",
    )
