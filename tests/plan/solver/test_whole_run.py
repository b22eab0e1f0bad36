"""Phases that continue one another get layouts that can load each other's checkpoints."""

import re
from itertools import product

import pytest

from matrix import solve
from matrix.plan.solver.solve import attempt, solve_moved
from matrix.plan.spec.selection import select
from matrix.text.numbers import divisors
from matrix.text.problem import NoSolution
from tests.specs import load, messages, solved

# Alone, the short phase takes dp 32. The long one has only 16 samples a step to share out.
LONG_CONTEXT = """
name: run
model: llama3-8b
trainer: torchtitan-0.4
training: {tp: auto, cp: auto, recompute: auto}
node_types: {DGXH100: {nodes: [4]}}
phases:
  - {name: main, seq_len: 4096, global_batch: 128, lr: 3e-4, steps: 1000}
  - {name: long, continues: true, seq_len: 32768, global_batch: 16, lr: 3e-4, steps: 100}
"""
SMALL = """
name: run
trainer: {base: generic, fixed_on_resume: {dp: its loader cannot}}
node_types: {DGX1: {nodes: [2]}}
phases:
  - {name: main, global_batch: 64, max_micro_batch: 4, lr: 3e-4, steps: 10}
  - {name: next, global_batch: 64, max_micro_batch: 4, lr: 3e-4, steps: 10, continues: true}
"""


def named_node_counts(message):
    return [int(number) for number in re.findall(r"\d+", message.partition("works on")[2])]


def test_auto_keeps_the_dp_that_the_trainer_cannot_change():
    apart = attempt(load(LONG_CONTEXT.replace("continues: true, ", "")))
    assert apart[0].dp != apart[1].dp
    main, long = solution = attempt(load(LONG_CONTEXT))
    assert (messages(solution), main.dp) == ([], long.dp)
    assert (main.global_batch, long.global_batch) == (128, 16)
    assert {job.memory.verdict for job in solution} == {"fits"}


@pytest.mark.parametrize("long_steps", [10, 100_000])
def test_no_layouts_that_share_a_dp_take_fewer_gpu_hours(long_steps):
    text = LONG_CONTEXT.replace("steps: 100}", f"steps: {long_steps}}}")
    chosen, totals = attempt(load(text)).gpu_hours, []
    for gpus in (1, 2, 4, 8):
        given = [f"training: {{tp: {tp}, cp: {gpus // tp}}}" for tp in divisors(gpus)]
        for main, long in product(given, given):
            fixed = text.replace("main,", f"main, {main},").replace("long,", f"long, {long},")
            if not messages(solution := attempt(load(fixed))):
                totals.append(solution.gpu_hours)
    assert chosen == pytest.approx(min(totals), rel=0.02)  # within which auto takes the simplest


def test_selecting_a_phase_changes_no_layout():
    spec = load(LONG_CONTEXT)
    assert attempt(select(spec, phases=["main"]))[0].setup == attempt(spec)[0].setup


def test_trials_try_only_layouts_that_the_other_phases_can_load():
    spec = load(LONG_CONTEXT.replace("32768, global_batch: 16", "4096, global_batch: 256"))
    assert {job.dp for job in solve(spec, candidates=4)} == {attempt(spec)[0].dp}


@pytest.mark.parametrize("command", ["plan", "render"])
def test_a_phase_that_cannot_continue_is_refused_with_node_counts_that_work(
    jobmatrix, write, command
):
    text = SMALL.replace("continues: true", "continues: true, nodes: 1")
    result = jobmatrix(command, write("spec.yaml", text))
    assert result.status == 1
    assert "cannot continue from dp 16 in phase main to dp 8: its loader cannot" in result.err
    assert "this phase works on 2 nodes" in result.err


def test_the_node_counts_named_for_a_run_do_work():
    text = LONG_CONTEXT.replace("steps: 1000", "steps: 1000, training: {tp: 2, cp: 2}").replace(
        "[4]", "[16]"
    )
    [message] = messages(attempt(load(text)))
    counts = named_node_counts(message)
    assert counts
    assert messages(attempt(select(load(text), nodes=counts))) == []


@pytest.mark.parametrize(
    ("trainer", "change", "expected"),
    [
        ("hf", {"lr": "1e-5"}, "hf cannot continue from lr 1e-4 in phase 1 to 1e-5"),
        ("torchtitan", {"training": {"tp": 2}}, "from dp 8 in phase 1 to dp 4"),
        ("deepspeed", {"training": {"pp": 2}}, "universal checkpoint"),
        ("megatron", {"lr": "1e-5", "global_batch": 32, "training": {"tp": 2}}, None),
    ],
)
def test_a_change_that_a_trainer_cannot_continue_across(trainer, change, expected):
    first = {"name": "1", "global_batch": 64, "micro_batch": 2, "lr": "1e-4", "steps": 10}
    phases = [first, {**first, "name": "2", "continues": True, **change}]
    errors = messages(solved(trainer=trainer, phases=phases))
    assert [expected in error for error in errors] == ([True] if expected else [])


def test_a_moved_run_keeps_what_its_checkpoint_fixes():
    spec = select(load(LONG_CONTEXT), nodes=[8])
    jobs = solve_moved(spec, {"dp": 8}).jobs
    assert [(job.nodes, job.dp, job.global_batch) for job in jobs] == [(8, 8, 128), (8, 8, 16)]


def test_a_move_that_cannot_keep_them_names_the_node_counts_that_can():
    with pytest.raises(NoSolution) as refusal:
        solve_moved(select(load(SMALL), nodes=[4]), {"dp": 16})
    assert "from dp 16 in its checkpoint to dp 32" in str(refusal.value)
    assert "the run works on 2 nodes" in str(refusal.value)


def test_finished_phases_need_not_work_on_the_new_nodes():
    text = SMALL.replace("main, global_batch: 64", "main, global_batch: 16")
    text = text.replace("{dp: its loader cannot}", "{}")
    [job] = solve_moved(select(load(text), nodes=[8]), {}, "next")
    assert (job.nodes, job.first_step, job.samples_before, job.needs) == (8, 10, 160, None)
