import pytest

from tests.matrices import bert, check, only
from tests.specs import spec_text


def test_a_length_unlike_the_others():
    report = check(bert("megatron", {"bert--DGX2": {"SEQ_LEN": 256}}))
    assert only(report, "schedule").message == "SEQ_LEN is 256, but 6 of the 7 phase 1 jobs use 128"


@pytest.fixture
def spec(write):
    schedule = {"warmup_steps": 20, "decay": "cosine", "min_lr": "1e-5"}
    keys = {"trainer": "megatron", "schedule": schedule, "launch": {"command": "pretrain_gpt.py"}}
    return write("spec.yaml", spec_text({"steps": 100}, **keys))


def test_an_edited_schedule_in_a_generated_file(jobmatrix, write, spec):
    text = jobmatrix("render", spec).out
    assert jobmatrix("validate", write("ci.yml", text), "--spec", spec).status == 0
    result = jobmatrix("validate", write("ci.yml", text.replace("1e-5", "2e-5")), "--spec", spec)
    assert "MIN_LR is 2e-5, but the spec's schedule needs 1e-5" in result.out + result.err


@pytest.mark.parametrize(("warmup", "is_reported"), [(20, False), (2, True)])
def test_a_scripts_warm_up_against_the_spec(jobmatrix, write, spec, warmup, is_reported):
    script = f"""
        #!/bin/bash
        torchrun --nnodes 1 --nproc_per_node 8 pretrain_gpt.py --global-batch-size 256 \\
          --micro-batch-size 16 --lr 1e-3 --train-iters 100 --tensor-model-parallel-size 1 \\
          --lr-warmup-iters {warmup} --lr-decay-style cosine --min-lr 0.00001
    """
    result = jobmatrix("validate", write("train.sh", script), "--spec", spec)
    assert ("[schedule]" in result.out + result.err) == is_reported
