"""A job knows which of its flags change the training of a run that 30729d9 began."""

import pytest

from matrix.plan.solver.solve import attempt
from matrix.run.launch.plans import launch_plan
from tests.specs import load

SPEC = """
name: old
model: {model}
trainer: {trainer}
node_types: {{DGXH100: {{nodes: [1]}}}}
phases:
  - {{name: a, seq_len: 512, global_batch: 64, micro_batch: 1, lr: 3e-4, steps: 100}}
  - {{name: b, continues: true, seq_len: 512, global_batch: {batch}, micro_batch: 1, lr: 3e-4,
     steps: 100}}
launch: {{command: {command}, progress: cat step}}
"""
SMALL = "{base: %s, layers: 2}"
# What the changelog tells users to add, so that such a run trains as it did.
AS_BEFORE = "--split 969,30,1 --eval-iters 100 --norm-epsilon 1e-5 --moe-aux-loss-coeff 0"


def new_flags(trainer, command, model="gpt2", batch=64):
    text = SPEC.format(trainer=trainer, command=f'"{command}"', model=model, batch=batch)
    solution = attempt(load(text))
    return [launch_plan(solution, job, "torchrun").new_flags for job in solution]


@pytest.mark.parametrize(
    ("trainer", "command", "flag", "old_value"),
    [
        ("hf", "run_clm.py", "--block_size", " 512"),
        ("hf", "run_mlm.py", "--max_seq_length", " 512"),
        ("nanogpt", "train.py", "--lr_decay_iters", "=600000"),
        ("nemo", "run_recipe.py", "scheduler.lr_decay_iters", "=100"),
        ("megatron", "pretrain_gpt.py --data-path web", "--split", " 969,30,1"),
    ],
)
def test_a_flag_is_new_unless_the_command_gives_it(trainer, command, flag, old_value):
    assert new_flags(trainer, command)[0] == (flag,)
    assert new_flags(trainer, f"{command} {flag}{old_value}")[0] == ()


def test_the_changelog_s_flags_keep_a_mixture_of_experts_as_it_was():
    model, command = SMALL % "qwen3-30b-a3b", "pretrain_gpt.py --data-path web"
    flags = ("--split", "--norm-epsilon", "--moe-aux-loss-coeff")
    assert new_flags("megatron", command, model) == [flags, flags]
    assert new_flags("megatron", f"{command} {AS_BEFORE}", model) == [(), ()]


def test_those_flags_do_not_hide_another_router():
    flags = new_flags("megatron", f"pretrain_gpt.py {AS_BEFORE}", "{base: deepseek-v3, layers: 4}")
    assert flags[0] == ("--moe-router-score-function",)


@pytest.mark.parametrize(
    ("trainer", "batch", "flags"),
    [
        ("megatron", 128, ("--phase-transition-iterations",)),
        ("megatron", 32, ("--exit-interval",)),
        ("nemo", 32, ("train.exit_interval",)),
        ("nemo", 64, ()),
    ],
)
def test_a_continuing_phase_s_place_in_the_data_is_new(trainer, batch, flags):
    assert new_flags(trainer, "train.py --mock-data", batch=batch)[1] == flags
