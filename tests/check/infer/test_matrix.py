import json

import pytest

from matrix.check.validator.validate import validate
from tests.matrices import check, job, only


@pytest.mark.parametrize(
    ("settings", "trainer", "global_batch"),
    [
        (
            {"TRAIN_BATCH_SIZE": 64, "GRADIENT_ACCUMULATION_STEPS": 4, "LEARNING_RATE": 1},
            "nvidia-bert-2022",
            512,
        ),
        ({"TRAIN_BATCH_SIZE": 64, "GRADIENT_ACCUMULATION_STEPS": 4, "LR": 1}, "deepspeed", 64),
        ({"TRAIN_BATCH_SIZE": 64, "NUM_CORE_PER_HOST": 4, "LEARNING_RATE": 1}, "xlnet", 64),
        ({"GLOBAL_BATCH_SIZE": 64, "LOCAL_BATCH_SIZE": 2, "LR": 1}, "torchtitan", 64),
        ({"GLOBAL_BATCH_SIZE": 64, "MICRO_BATCH_SIZE": 2, "LR": 1, "TP": 2}, "megatron", 64),
        ({"BATCH_SIZE": 32, "BASE_LR": 1}, "caffe", 256),
        ({"BATCH_SIZE": 32, "BASE_LR": 1, "NNODES": 2}, "nvcaffe", 64),
    ],
)
def test_trainers_that_share_names(settings, trainer, global_batch):
    [read] = check(job(**settings)).jobs
    assert (read.trainer.name, read.global_batch) == (trainer, global_batch)


def test_a_tie_is_told_and_can_be_settled():
    text = job(BATCH_SIZE=256, ITER_SIZE=1, BASE_LR="0.01", GPUS_PER_NODE=4)
    report = check(text)
    assert "trainer caffe, though nvcaffe fits too" in report.assumptions[0]
    assert report.jobs[0].global_batch == 1024
    settled = check(text, trainer="nvcaffe")
    assert (settled.jobs[0].global_batch, settled.assumptions) == (256, ())


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("a", "extends: .dgx-2"),
        ("a", "<<: *DGX2_NODE"),
        ("a", "extends: .big"),
        ("a", "tags: [slurm, DGX_2]"),
        ("a", "before_script: sbatch --gres=gpu:v100:16 run.sub"),
        ("a-dgx2", "when: manual"),
        ("a_1x16", "when: manual"),
    ],
)
def test_where_the_node_s_gpus_come_from(name, rest):
    head = ".dgx-2: &DGX2_NODE {when: manual}\n.big: {extends: .dgx-2}\n"
    text = job(name, NODE_TYPE=None, BATCHSIZE=4, GRADIENT_STEPS=1, LR=1) + f"  {rest}\n"
    assert check(head + text).jobs[0].global_batch == 64


def test_the_layout_is_read_from_flags_and_the_name():
    flags = "--tensor-model-parallel-size 2 --use-distributed-optimizer"
    flags += " --recompute-granularity full --fp16"
    [read] = check(job("gpt-pp2", script=f"pretrain.py {flags}", GBS=64, MBS=1, LR=1)).jobs
    training = read.training
    assert (read.tp, read.pp, read.dp, read.gradient_steps) == (2, 2, 2, 32)
    assert (training.sharding, training.recompute, training.precision) == (
        "zero1",
        "full",
        "mixed-fp16",
    )


CONFIG = {
    "train_batch_size": 65536,
    "train_micro_batch_size_per_gpu": 64,
    "optimizer": {"params": {"lr": 0.011}},
}


def test_a_deepspeed_config(write):
    path = write("ds.json", json.dumps(CONFIG, indent="\t"))
    report = validate(path, gpus=64)
    assert (report.problems, report.jobs[0].gradient_steps, report.jobs[0].lr.text) == (
        (),
        16,
        "0.011",
    )
    assert only(validate(path, gpus=48), "batch-split").location.line == 2
    assert only(validate(path), "unchecked", "warning").hint == "pass --gpus"


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"gradient_accumulation_steps": 8}, "batch-split"),
        ({"gradient_accumulation_steps": "auto"}, None),
        ({"train_batch_size": None}, None),
        ({"train_batch_size": "auto", "gradient_accumulation_steps": "auto"}, "unchecked"),
        ({"train_batch_size": 0}, "invalid-value"),
        ({"bf16": {"enabled": True}}, "precision"),
    ],
)
def test_what_a_deepspeed_config_may_leave_out(write, change, rule):
    report = validate(write("ds.json", json.dumps(CONFIG | change)), gpus=64, node_type="DGX1")
    assert {problem.rule for problem in report.problems} == {rule} - {None}


def test_a_config_that_a_job_names(write):
    write("ds.json", json.dumps(CONFIG | {"zero_optimization": {"stage": 2}}))
    script = "deepspeed train.py --deepspeed --deepspeed_config ds.json"
    report = validate(write("ci.yml", job("a", script, NNODES=4) + job("b", script, NNODES=3)))
    assert (report.jobs[0].gradient_steps, report.jobs[0].training.sharding) == (32, "zero2")
    assert only(report, "batch-split").job == "b"


def test_flags_with_dashes_for_underscores():
    flags = "--per-device-train-batch-size 8 --gradient-accumulation-steps 4 --learning-rate 1e-3"
    [read] = check(job(script=f"torchrun run_clm.py {flags}")).jobs
    assert (read.trainer.name, read.global_batch, read.lr.text) == ("hf", 256, "1e-3")
