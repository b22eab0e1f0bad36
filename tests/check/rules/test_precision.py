import pytest

from tests.matrices import (
    check,
    job,
    only,
)

HF = "train.py --per_device_train_batch_size 4 --learning_rate 2e-5"


def test_bf16_and_tf32_on_v100_are_told_at_once():
    problem = only(check(job(script=f"{HF} --bf16 True --tf32 True")), "precision")
    assert problem.full_message == "v100-sxm2-16gb has no tf32 or bf16; use fp16"


@pytest.mark.parametrize("flags", ["--bf16 False", "--fp16", "--bf16 $USE_BF16"])
def test_what_a_v100_can_run(flags):
    assert not check(job(script=f"{HF} {flags}")).problems


def test_the_card_may_be_in_a_tag():
    text = job(script=HF, NODE_TYPE=None, GPUS_PER_NODE=4, PRECISION="bf16") + "  tags: [gpu-t4]\n"
    assert "t4 has no bf16" in only(check(text), "precision").message
