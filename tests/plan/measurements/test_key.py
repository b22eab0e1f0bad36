import random
import shlex
from dataclasses import replace

import pytest

from matrix import solve
from matrix.catalog.trainers import all_trainers, find_trainer
from matrix.plan.measurements.evidence import Record
from matrix.plan.measurements.file import read_records, updated_text
from matrix.plan.measurements.key import (
    JOB_LINE_PREFIX,
    SetupKey,
    job_line_constants,
    key_of_job_line,
    parse_job_line,
)
from matrix.plan.spec.load import load_spec, parse_spec
from matrix.text.source import Source
from tests.plan.measurements.helpers import setup as bert_setup


def line_of(job):
    pairs = {"job": job.name, **job_line_constants(job), **job.variables}
    return " ".join([JOB_LINE_PREFIX, *(f"{key}={value}" for key, value in pairs.items())])


def jobs_of(trainer, model="", node_type="small", extra=""):
    nodes = [1] if trainer.max_nodes else [1, 2, 8]
    text = f"""
        name: t
        trainer: {trainer.name}
        {model}
        {extra}
        node_types: {{{node_type}: {{gpu: h100, gpus: 4, nodes: {nodes}}}}}
        phases:
          - {{name: one, global_batch: 768, lr: 1e-3, max_micro_batch: {6 if trainer.accumulates else 999}}}
          - {{name: two, global_batch: 64, lr: 1e-3, seq_len: 64, max_micro_batch: 64}}
    """  # noqa: E501
    return solve(parse_spec(Source("spec", text))).jobs


@pytest.mark.parametrize("model", ["", "model: bert-base"])
@pytest.mark.parametrize("trainer", all_trainers(), ids=lambda trainer: trainer.name)
def test_every_trainers_line_reads_back_as_the_job(trainer, model):
    for job in jobs_of(trainer, model):
        assert key_of_job_line(parse_job_line(line_of(job)), trainer) == SetupKey.of(job.setup)


def test_a_layout_reads_back_and_leaves_the_constants_alone():
    trainer = find_trainer("megatron")
    pin = "pinned: [{nodes: 8, tp: 2, pp: 2, sharding: zero1, recompute: full}]"
    jobs = [job for job in jobs_of(trainer, "model: gpt2", extra=pin) if job.phase == "one"]
    assert [job.tp for job in jobs] == [1, 1, 2]
    for job in jobs:
        assert key_of_job_line(parse_job_line(line_of(job)), trainer) == SetupKey.of(job.setup)
        assert job_line_constants(job) == job_line_constants(jobs[0])


def test_gradients_in_bf16_and_weights_in_fp8_each_make_another_workload():
    plain = bert_setup(sharding="zero1")
    changes = {}, {"grad_precision": "bf16"}, {"fp8_params": True}, {"fp8_params": False}
    keys = [SetupKey.of(replace(plain, training=replace(plain.training, **c))) for c in changes]
    assert len({key.workload for key in keys}) == 3
    assert keys[0] == keys[3]
    for key in keys:
        text = updated_text(Source("m", ""), (), [Record(job="j", key=key, step_s=1.0)])
        assert [record.key for record in read_records(Source("m", text))] == [key]


def test_any_name_is_safe_in_a_shell_and_reads_back():
    trainer = find_trainer("generic")
    job = jobs_of(trainer, node_type='"my node"')[0]
    assert all(shlex.quote(value) == value for value in job_line_constants(job).values())
    assert key_of_job_line(parse_job_line(line_of(job)), trainer).node_type == "my node"


JOB = solve(load_spec("bert"))[1]


@pytest.mark.parametrize(
    "line",
    [
        f'$ echo "{JOB_LINE_PREFIX} job=$CI_JOB_NAME trainer=hf NNODES=$NNODES" # collapsed',
        f'$ echo "{JOB_LINE_PREFIX} job=x trainer=hf NNODES=${{NNODES}}"',
        f"+ echo '{line_of(JOB)}'",
        f"see the {JOB_LINE_PREFIX} line",
    ],
)
def test_the_command_that_prints_the_line_is_not_the_line(line):
    assert parse_job_line(line) is None


def test_a_job_is_known_by_the_variables_it_really_received():
    pairs = parse_job_line(line_of(JOB)) | {"GRADIENT_STEPS": "256"}
    assert key_of_job_line(pairs, JOB.trainer).micro_batch == JOB.per_gpu_batch // 256


def test_a_damaged_line_is_refused_or_adds_up():
    rng, pairs = random.Random(0), parse_job_line(line_of(JOB))
    refused = 0
    for _ in range(500):
        damage = {rng.choice(list(pairs)): rng.choice(["", "0", "7", "x", "9" * 30, "-1", "%"])}
        try:
            job = key_of_job_line(pairs | damage, JOB.trainer)
        except ValueError:
            refused += 1
        else:
            assert str(job.micro_batch * job.gradient_steps) == (pairs | damage)["BATCHSIZE"]
    assert refused > 20
