"""The job trains the spec's model, in the spec's precision and at its length."""

import json

import pytest

from matrix.check.launch.solution import check_launch
from tests.specs import messages, solved
from tests.trainers.helpers import added_flags
from tests.trainers.recipes import MAIN

PHASE = {**MAIN, "steps": 10}
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
}


def of_config(write, config, command="t.py", trainer="megatron"):
    path = write("config.json", json.dumps(SMALL | config))
    return solved(PHASE, model=str(path), trainer=trainer, launch={"command": command})


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"model_type": "mixtral"},
            {"--moe-aux-loss-coeff": "0.01", "--moe-router-pre-softmax": None},
        ),
        ({"model_type": "mixtral", "router_aux_loss_coef": 0.02}, {"--moe-aux-loss-coeff": "0.02"}),
        ({"model_type": "mixtral", "router_aux_loss_coef": 0}, {"--moe-aux-loss-coeff": "0.01"}),
        (
            {"model_type": "qwen2_moe"},
            {"--moe-router-pre-softmax": "", "--moe-shared-expert-gate": ""},
        ),
        ({"model_type": "qwen3_moe", "norm_topk_prob": True}, {"--moe-router-pre-softmax": None}),
        ({"model_type": "llama", "rms_norm_eps": 1e-6}, {"--norm-epsilon": "1e-06"}),
        (
            {"model_type": "llama", "rope_scaling": {"rope_type": "llama3", "factor": 32.0}},
            {"--use-rope-scaling": "", "--rope-scaling-factor": "32.0"},
        ),
        ({"model_type": "gpt_neox", "rotary_pct": 0.5}, {"--rotary-percent": "0.5"}),
    ],
)
def test_megatron_gets_what_a_config_says(write, config, expected):
    solution = of_config(write, config)
    flags = added_flags(solution, *solution)
    assert {flag: flags.get(flag) for flag in expected} == expected


def test_the_users_own_balancing_loss_stands(write):
    solution = of_config(write, {"model_type": "mixtral"}, "t.py --moe-aux-loss-coeff 0")
    assert "--moe-aux-loss-coeff" not in added_flags(solution, *solution)


@pytest.mark.parametrize(
    ("command", "trainer", "is_error"),
    [
        ("t.py", "megatron", True),
        ("t.py --spec my_layers neox", "megatron", False),
        ("t.py --use-parallel-residual", "megatron", False),
        ("t.py", {"base": "megatron", "unbuilt_traits": {"parallel_residual": ""}}, False),
    ],
)
def test_a_part_that_no_flag_builds_must_come_from_the_user(write, command, trainer, is_error):
    problems = check_launch(of_config(write, {"model_type": "gpt_neox"}, command, trainer))
    errors = [problem.message for problem in problems if problem.severity == "error"]
    assert ["parallel residual" in error for error in errors] == [True] * is_error


@pytest.mark.parametrize(
    ("trainer", "training", "command", "expected"),
    [
        ("torchtitan-0.4", {"precision": "fp8"}, "t.py", "nothing tells torchtitan-0.4 to use fp8"),
        ("torchtitan", {"precision": "amp-bf16", "tp": 8}, "t.py", "trains in fp32"),
        ("hf", {"precision": "pure-bf16"}, "t.py", "no flag for pure-bf16"),
        ("hf", {"precision": "pure-bf16"}, "t.py --dtype bfloat16", None),
        ("deepspeed", {"precision": "fp8"}, "t.py --precision $PRECISION", None),
    ],
)
def test_a_precision_that_would_not_be_used(trainer, training, command, expected):
    keys = {"node_types": {"DGXH100": {"nodes": [1]}}, "launch": {"command": command}}
    errors = messages(solved(PHASE, trainer=trainer, training=training, **keys))
    assert [expected in error for error in errors] == [True] * bool(expected)


@pytest.mark.parametrize(
    ("command", "flag", "is_reported"),
    [
        ("examples/run_clm.py", "--block_size", False),
        ("run_mlm.py", "--max_seq_length", False),
        ("mine.py --block_size 512", "--block_size", False),
        ("mine.py --length $SEQ_LEN", None, False),
        ("mine.py", None, True),
    ],
)
def test_the_length_reaches_a_hugging_face_script_or_is_reported(command, flag, is_reported):
    solution = solved(PHASE, trainer="hf", launch={"command": command})
    passed = [name for name, value in added_flags(solution, *solution).items() if value == "1024"]
    assert passed == [flag] * bool(flag)
    assert ["is not passed" in text for text in messages(solution, "warning")] == [
        True
    ] * is_reported


def test_megatron_gets_the_precision_of_gradients_and_weights():
    training = {
        "precision": "mxfp8",
        "sharding": "zero1",
        "grad_precision": "bf16",
        "fp8_params": True,
    }
    nodes = {"DGXB200": {"nodes": [1]}}
    solution = solved(PHASE, trainer="megatron", training=training, node_types=nodes)
    wanted = {"--grad-reduce-in-bf16", "--fp8-param-gather", "--reuse-grad-buf-for-mxfp8-param-ag"}
    assert added_flags(solution, *solution).keys() >= wanted
