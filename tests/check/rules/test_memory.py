import pytest

from tests.matrices import bert, check, job, only

LLAMA = job(NODE_TYPE="DGXA100", GBS=1024, MBS=8, LR="3e-4", SEQ_LEN=4096)


def test_it_needs_the_model_and_says_that_it_estimates():
    assert not check(LLAMA).problems
    report = check(LLAMA, model="llama2-7b")
    assert "an estimated" in only(report, "memory").message
    assert report.jobs[0].memory.verdict == "oom"


def test_it_can_be_overruled():
    assert not check(LLAMA + "    # jobmatrix: ignore memory\n", model="llama2-7b").problems


def test_a_micro_batch_above_the_spec_s():
    assert not check(bert(), spec="bert").problems
    report = check(bert(changes={"bert--DGX1": {"GRADIENT_STEPS": 8}}), spec="bert")
    assert only(report, "memory").job == "bert--DGX1"


@pytest.mark.parametrize(
    ("model", "sizes", "severity"),
    [
        ("llama2-7b", {"MBS": 4, "SEQ_LEN": 4096}, "error"),
        ("qwen3-30b-a3b", {"MBS": 3, "SEQ_LEN": 4608, "EP_SIZE": 8}, "warning"),
    ],
)
def test_it_is_an_error_only_beyond_the_range_of_its_kind(model, sizes, severity):
    report = check(job(NODE_TYPE="DGXH200", GBS=8 * sizes["MBS"], LR="3e-4", **sizes), model=model)
    memory = report.jobs[0].memory
    assert 1.25 < memory.total_gib / memory.capacity_gib < 1.35
    assert [(p.rule, p.severity) for p in report.problems] == [("memory", severity)]


RECIPE = """#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gpus-per-node=h100:8
torchrun --nproc_per_node 8 pretrain_gpt.py --seq-length 8192 --micro-batch-size 1 \\
  --global-batch-size 128 --context-parallel-size 2 --use-distributed-optimizer --lr 3e-4 \\
  --bf16 --fp8-format hybrid"""


def test_gradients_in_bf16_and_weights_in_fp8_count(jobmatrix, write):
    def validated(flags):
        path = write("train.sh", f"{RECIPE} {flags}\n")
        report = jobmatrix("validate", path, "--model", "llama3-8b", "--format", "json").json
        return report["jobs"][0]["memory"]["total_gib"], {p["rule"] for p in report["problems"]}

    plain_gib, plain_rules = validated("")
    lean_gib, lean_rules = validated("--grad-reduce-in-bf16 --fp8-param-gather")
    assert plain_gib - lean_gib == pytest.approx(28, abs=0.5)  # 2 bytes a parameter, twice
    assert ("memory" in plain_rules, "memory" in lean_rules) == (True, False)
