"""A spec's schedule: its curve, how it spans phases, and what a trainer cannot follow."""

import json

import pytest

from matrix import solve
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.selection import select
from matrix.text.problem import InputError
from matrix.trainers.config_file import config_file
from matrix.trainers.flags import TrainerFlags
from tests.run.targets.scripts import started
from tests.specs import load, messages, solved, spec_text
from tests.trainers.helpers import added_flags, added_words, context_of
from tests.trainers.recipes import COSINE, LARGER_BATCH, LATER, MAIN, RECIPES, solve_recipe

FIRST = {**MAIN, "steps": 6000}


def tried(trainer, schedule, phases, command="train.py", **keys):
    keys = {"launch": {"command": command}, **keys} | ({"schedule": schedule} if schedule else {})
    return solved(trainer=trainer, phases=phases, **keys)


def test_a_cosine_follows_the_tokens_across_a_larger_batch():
    first, later = solve_recipe("megatron", "t.py", COSINE, LARGER_BATCH)
    # In batches of 64, the run has 6,000 + 2 x 4,000, of which 12,000 decay.
    expected = {0: 0, 1000: 1.5e-4, 2000: 3e-4, 6000: 3e-5 + 2.7e-4 * 0.75}
    assert {step: first.learning_rate_at(step) for step in expected} == pytest.approx(expected)
    expected = {6000: expected[6000], 7000: 1.65e-4, 10_000: 3e-5}
    assert {step: later.learning_rate_at(step) for step in expected} == pytest.approx(expected)


def test_a_phases_own_schedule_takes_nothing_from_the_specs():
    hold, anneal = solve_recipe("generic", "t.py", *RECIPES["hold, then anneal"])
    assert [hold.learning_rate_at(step) for step in (500, 8000)] == pytest.approx([7.5e-5, 3e-4])
    rates = [anneal.learning_rate_at(step) for step in (8000, 9500, 10_000)]
    assert rates == pytest.approx([3e-4, 7.5e-5, 0])
    assert str(anneal.schedule.given) == "no warm-up, then a linear decay to 0"


def test_a_warm_up_in_tokens_ends_with_the_step_that_reaches_them():
    phases = [{**MAIN, "steps": 10}, {**LATER, "global_batch": 128, "steps": 50}]
    _, later = solve_recipe("generic", "t.py", {"warmup_tokens": "1Mi"}, phases)
    assert later.variables["WARMUP_STEPS"] == "13"  # 10 x 64Ki, and 3 x 128Ki


def test_a_phase_that_does_not_continue_starts_the_schedule_again():
    _, second = solve_recipe("generic", "t.py", COSINE, [FIRST, {**FIRST, "name": "second"}])
    assert (second.learning_rate_at(0), second.variables["DECAY_STEPS"]) == (0, "6000")


def test_selecting_one_phase_does_not_shorten_its_decay():
    spec = load(spec_text(schedule=COSINE, phases=LARGER_BATCH))
    (job,) = attempt(select(spec, phases=["main"]))
    assert job.variables["DECAY_STEPS"] == "14000"


def test_runs_of_other_lengths_can_share_only_a_phase_that_does_not_decay():
    phases = [FIRST, {**LATER, "steps": [1000, 2000]}]
    assert "would each decay it over other tokens" in messages(tried("hf", COSINE, phases))[0]
    phases[1]["schedule"] = {"decay": "linear"}
    assert len(tried("hf", {"warmup_steps": 9, "decay": "constant"}, phases)) == 3


@pytest.mark.parametrize("trainer", ["hf", "torchtitan", "torchtitan-0.4", "deepspeed", "nanogpt"])
def test_a_sweep_of_learning_rates_changes_only_variables(trainer):
    solution = solve_recipe(trainer, "t.py", COSINE, [{**FIRST, "lr": ["1e-4", "3e-4"]}])
    low, high = (context_of(solution, job) for job in solution)
    assert config_file(low) == config_file(high)
    assert TrainerFlags(low).added() == TrainerFlags(high).added()


@pytest.mark.parametrize(
    ("trainer", "schedule", "phases", "command", "expected"),
    [
        ("nvidia-bert", COSINE, [FIRST], "t.py", "no setting for warmup_steps, decay and min_lr"),
        ("nanogpt", {"decay": "linear"}, [FIRST], "t.py", "no linear decay"),
        ("deepspeed", {"decay": "linear"}, [FIRST], "t.py", "its schedulers all warm up"),
        ("hf", COSINE, [FIRST, {**LATER, "steps": 3000, "schedule": COSINE}], "t.py", "at step 0"),
        (
            "torchtitan-0.4",
            COSINE,
            [FIRST, {**LATER, "global_batch": 16, "steps": 99}],
            "t.py",
            "before step 0",
        ),
        ("megatron", COSINE, [FIRST], "t.py --lr-warmup-fraction .1", "--lr-warmup-fraction .1"),
        ("megatron", COSINE, LARGER_BATCH, "t.py --step-batch-size-schedule 0:64", "as a phase"),
        ("megatron", COSINE, [{**FIRST, "steps": 2000}], "t.py", "within the 2,000 steps"),
        ("megatron", COSINE, [{**FIRST, "lr": "1e-5"}], "t.py", "min_lr 3e-05 is not below lr"),
        ("megatron", COSINE, [MAIN], "t.py", "needs the phase's steps or tokens"),
        ("megatron", COSINE, [{**FIRST, "variables": {"MIN_LR": 0}}], "t.py", "sets MIN_LR"),
    ],
)
def test_a_schedule_that_cannot_be_followed(trainer, schedule, phases, command, expected):
    assert expected in messages(tried(trainer, schedule, phases, command))[0]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"warmup_steps": 5, "warmup_tokens": "1B"}, "contradicts"),
        ({"min_lr": "-1e-5"}, "below 0"),
        ({"min_lr": "3,5e-5"}, "not a number"),
        ({"decay": "cosin"}, "cosine"),
        ({"warmup": 100}, "warmup_steps"),
    ],
)
def test_a_mistyped_schedule(schedule, expected):
    with pytest.raises(InputError, match=expected):
        load(spec_text(schedule=schedule))


def test_without_a_schedule_the_trainers_own_is_named():
    solution = tried("megatron", None, LARGER_BATCH, "t.py --mock-data")
    assert "no warm-up, and a linear decay to 0" in messages(solution, "note")[0]
    assert "falls to 0 in phase main, jumps back to 3e-4" in messages(solution, "warning")[0]
    assert tried("megatron", None, [FIRST], "t.py --lr-decay-style cosine").problems == ()


def test_a_jump_between_two_schedules_is_named():
    phases = [FIRST, {**LATER, "steps": 100, "schedule": {"decay": "constant"}}]
    (warning,) = messages(tried("generic", COSINE, phases), "warning")
    assert "jumps from 3e-05 at the end of phase main to 0.0003" in warning


@pytest.mark.parametrize(
    ("trainer", "flag"), [("nemo", "scheduler.lr_decay_iters"), ("nanogpt", "--lr_decay_iters")]
)
def test_a_recipes_length_of_decay_follows_the_steps_unless_the_user_gives_one(trainer, flag):
    solution = tried(trainer, None, [FIRST])
    assert added_flags(solution, *solution)[flag] == "6000"
    solution = tried(trainer, None, [FIRST], f"t.py {flag}=50")
    assert flag not in added_flags(solution, *solution)


def test_bridge_is_told_steps_of_each_phases_batch():
    solution = solve_recipe("nemo", "t.py", COSINE, LARGER_BATCH)
    keys = ("scheduler.lr_warmup_iters", "scheduler.lr_decay_iters", "optimizer.min_lr")
    told = [[added_flags(solution, job)[key] for key in keys] for job in solution]
    assert told == [["2000", "14000", "3e-5"], ["1000", "7000", "3e-5"]]


@pytest.mark.parametrize(
    ("decay", "kind", "params"),
    [
        ("constant", "WarmupLR", {"warmup_max_lr": 3e-4}),
        # The line from step 2,000 is at a tenth at step 6,000, and so at 0 at 6,444.
        ("linear", "WarmupDecayLR", {"warmup_max_lr": 3e-4, "total_num_steps": 6444}),
        ("cosine", "WarmupCosineLR", {"cos_min_ratio": 0.1, "total_num_steps": 6000}),
    ],
)
def test_deepspeed_gets_a_scheduler(decay, kind, params):
    (job,) = started(solve_recipe("deepspeed", "t.py", {**COSINE, "decay": decay}, [FIRST]))
    params = {"warmup_type": "linear", "warmup_num_steps": 2000, **params}
    assert json.loads(job.file)["scheduler"] == {"type": kind, "params": params}


def test_an_own_trainer_names_its_settings():
    settings = {"decay": {"variable": "SHAPE", "flag": "--shape", "values": {"cosine": "cos"}}}
    trainer = {"base": "xlnet", "schedule_settings": settings}
    solution = solve_recipe(trainer, "t.py", {"decay": "cosine"}, [{**FIRST, "micro_batch": 8}])
    assert "--shape=cos" in added_words(solution, *solution)


@pytest.mark.parametrize(
    ("trainer", "command", "expected"),
    [
        ("megatron", "t.py --lr-warmup-iters 2000", ["--log-interval 1", "--lr-warmup-iters 3"]),
        ("nemo", "t.py", ["logger.log_interval=1", "scheduler.lr_warmup_iters=3"]),
        ("hf", "t.py", ["--logging_steps 1", "--warmup_steps 3"]),
        ("torchtitan", "t.py", ["--metrics.log_freq 1", "--lr_scheduler.warmup_steps 3"]),
        ("torchtitan-0.4", "t.py", ["is_trial=True", "warmup_steps=3"]),
        ("nanogpt", "t.py", ["--log_interval=1", "--warmup_iters=3"]),
    ],
)
def test_a_trial_logs_every_step_and_warms_up_within_it(trainer, command, expected):
    text = spec_text(trainer=trainer, phases=[FIRST], launch={"command": command})
    solution = solve(load(text), candidates=1)
    words = f" {' '.join(added_words(solution, *solution))} "
    assert [part for part in expected if f" {part} " not in words] == []
