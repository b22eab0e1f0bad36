"""Megatron-LM's own code takes the generated runs through their phases as they were planned."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from matrix import load_spec, solve
from matrix.catalog.lookup import workload_names
from tests.conftest import ROOT
from tests.specs import messages
from tests.trainers.helpers import all_words
from tests.trainers.recipes import (
    COSINE,
    LATER,
    MAIN,
    RECIPES,
    assert_follows,
    probed_steps,
    solve_recipe,
)

COMMAND = "pretrain_gpt.py --data-path web --tokenizer-type NullTokenizer --vocab-size 1000"
NEW, OLD = (ROOT / f".tools/megatron-core-{version}" for version in ("0.21.0", "0.16.1"))


def recipe(schedule, phases, command=COMMAND, **keys):
    return solve_recipe("megatron", command, schedule, phases, **{"model": "gpt2", **keys})


def trained(solutions, **asked):
    """For each run, its jobs, each with what Megatron made of it."""
    if not (NEW.is_dir() and OLD.is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("megatron-core is not installed")
    runs = {}
    for number, solution in enumerate(solutions):
        for job in solution:
            phase = {"words": all_words(solution, job)[1:], "gpus": job.gpus, **asked}
            runs.setdefault((number, job.run), {})[job.name] = job, phase
            phase["steps_done"] = probed_steps(job)
    paths = {"PYTHONPATH": str(NEW), "OLDER_DATASETS": str(OLD / "megatron/core/datasets")}
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("ask_megatron.py")],
        input=json.dumps([[phase for _, phase in run.values()] for run in runs.values()]),
        env={**os.environ, **paths},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    answers = json.loads(result.stdout.splitlines()[-1])
    found = [
        [(job, answer) for (job, _), answer in zip(run.values(), phases, strict=True)]
        for run, phases in zip(runs.values(), answers, strict=True)
    ]
    for job, answer in (pair for run in found for pair in run):
        assert (answer["global_batch"], answer["last_step"]) == (job.global_batch, job.last_step)
    return found


def test_its_scheduler_follows_the_schedule():
    short, long = {**MAIN, "seq_len": 256, "steps": 1500}, {**LATER, "steps": 5000}
    second_warmup = {**long, "lr": "1e-4", "schedule": {"warmup_steps": 3000, "decay": "linear"}}
    only_megatron = [
        (COSINE, [short, long]),
        (COSINE, [{**MAIN, "steps": 9000}, {**long, "seq_len": 128}]),
        (COSINE, [{**MAIN, "steps": 9000}, {**long, "global_batch": 16}]),
        (COSINE, [{**MAIN, "steps": 9000}, second_warmup]),
    ]
    for run in trained([recipe(*each) for each in (*RECIPES.values(), *only_megatron)]):
        for job, answer in run:
            assert_follows(job, answer["learning_rates"])


def test_every_shipped_run_goes_through_its_phases():
    specs = [load_spec(name) for name in workload_names()]
    runs = trained([solve(spec) for spec in specs if spec.trainer.name == "megatron"])
    assert max(map(len, runs)) == 4
    for run in runs:
        for job, answer in run:
            _, end, size = answer["samples"]
            assert_follows(job, answer["learning_rates"])
            assert answer["eval_iters"] == 0
            assert 0 <= size - end <= 1  # a larger shuffle could span another epoch
            assert 1 <= len(answer["checkpoints"]) <= job.keep_checkpoints
        assert len({job.seq_len for job, _ in run}) == len({a["data"][0] for _, a in run})
        for (_, before), (job, answer) in pairwise(run):
            unread = before["samples"][1] if answer["data"] == before["data"] else 0
            assert 0 <= answer["samples"][0] - unread < job.global_batch


@pytest.mark.parametrize("command", [COMMAND, f"{COMMAND} --eval-iters 3 --eval-interval 10"])
def test_no_sample_is_read_twice(command):
    first = {**MAIN, "steps": 100}
    rises = {**LATER, "global_batch": 256, "steps": 50}
    falls = {**LATER, "name": "falls", "global_batch": 16, "steps": 100}
    other_data = {**LATER, "name": "anneal", "steps": 300, "args": "--data-path anneal"}
    more_of_it = {**rises, "steps": 5, "args": other_data["args"]}
    plans = [[first, rises, falls], [first, falls], [first, other_data, more_of_it]]
    schedule = {"warmup_steps": 10}
    # The first and the last plan read nearly all of a corpus.
    for run in trained([recipe(schedule, plan, command) for plan in plans], corpus=21_000):
        read = [(answer["data"][0], each) for _, answer in run for each in answer["documents"]]
        assert len(set(read)) == len(read) == run[-1][0].last_sample


def test_without_a_transition_samples_are_read_twice_as_the_warning_says():
    phases = [{**MAIN, "steps": 100}, {**LATER, "global_batch": 256, "steps": 50}]
    solution = recipe({"warmup_steps": 10}, phases, f"{COMMAND} --lr-decay-iters 150")
    assert "much of it is read again" in " ".join(messages(solution, "warning"))
    (run,) = trained([solution], corpus=21_000)
    read = [each for _, answer in run for each in answer["documents"]]
    assert len(set(read)) < 0.8 * len(read)


@pytest.mark.parametrize(
    ("model", "training", "expected"),
    [
        (
            "deepseek-v3",
            {"pp": 16, "ep": 32},
            {
                "moe_router_score_function": "sigmoid",
                "moe_router_enable_expert_bias": True,
                "moe_router_load_balancing_type": "seq_aux_loss",
                "moe_aux_loss_coeff": 1e-4,
                "moe_router_topk_scaling_factor": 2.5,
                "moe_router_num_groups": 8,
                "moe_router_group_topk": 4,
                "layernorm_epsilon": 1e-6,
            },
        ),
        (
            "gpt-oss-120b",
            {"pp": 4, "ep": 16},
            {
                "softmax_type": "learnable",
                "gated_linear_unit": True,
                "glu_linear_offset": 1.0,
                "activation_func_clamp_value": 7.0,
                "yarn_rotary_scaling_factor": 32.0,
                "yarn_correction_range_round_to_int": False,
                "moe_aux_loss_coeff": 0.01,
            },
        ),
    ],
)
def test_it_builds_the_catalogs_experts(model, training, expected):
    phases = [{**MAIN, "global_batch": 4096, "micro_batch": 1, "steps": 9000}]
    training = {**training, "sharding": "zero1", "recompute": "full"}
    nodes = {"DGXH200": {"nodes": [128]}}
    solution = recipe(COSINE, phases, model=model, training=training, node_types=nodes)
    [[(_, answer)]] = trained([solution], model=list(expected))
    assert answer["model"] == expected
