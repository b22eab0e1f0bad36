import pytest

from matrix.core.batch import parse_schedule
from tests.run.targets.scripts import flags
from tests.specs import messages, solved


def megatron(arguments, **phase):
    phase = {"seq_len": 1000, "max_micro_batch": 4, **phase}
    return solved(phase, trainer="megatron", launch={"command": f"t.py {arguments}"})


def test_thresholds_are_tokens():
    assert parse_schedule("1.5M:1k, 0:64", 1000) == [(0, 64), (1500, 1000)]


def test_a_schedule_stands_in_for_the_global_batch_and_trains_the_tokens_asked_for():
    solution = megatron('--step-batch-size-schedule "0:64 640K:256"', tokens="3200K")
    (words,) = flags(solution).values()
    [warning] = (problem for problem in solution.problems if problem.severity != "note")
    assert "add --train-samples 3200," in warning.hint
    assert "--global-batch-size" not in words
    # 640 samples in 10 steps of 64, and the other 2,560 in 10 steps of 256.
    assert words[words.index("--train-iters") + 1] == "20"


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0:48 1B:256", "4 x dp 8 = 32 does not divide 48; set micro_batch to 2, or use 32 or 64"),
        ("0:64 1B:100 2B:256", "does not divide 100; use 96 or 128"),
        ("0:64 1B:512", "ends at a batch of 512, not at 256"),
        ("1B:256", "must start at 0 tokens"),
        ("0:64 soon:256", "soon:256 is not TOKENS:BATCH"),
    ],
)
def test_every_batch_of_a_schedule_is_checked(schedule, expected):
    [error] = messages(megatron(f'--step-batch-size-schedule "{schedule}"'))
    assert expected in error


def test_a_count_of_samples_stands_in_for_the_steps():
    solution = megatron("--train-samples 2600", tokens="2600K")
    (words,) = flags(solution).values()
    assert messages(solution) == messages(solution, "warning") == []
    assert "--train-iters" not in words
    assert solution.jobs[0].last_step == 10  # Megatron drops the part of a step that is left


def test_a_count_of_samples_that_contradicts_the_spec():
    [error] = messages(megatron("--train-samples 2560", steps=99))
    assert "ends this phase at step 10; the spec asks for 99 steps" in error
    assert messages(megatron("--train-samples 5"))
