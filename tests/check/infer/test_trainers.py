import pytest

from matrix.text.problem import has_errors
from tests.matrices import check, job, only


@pytest.mark.parametrize(
    ("script", "variables", "global_batch"),
    [
        ("torchrun main.py --batch_size 32 --learning_rate 1e-3", {}, 512),
        ("torchrun main.py --batch-size 32 --lr 1e-3", {}, 512),
        ("sbatch run.sub", {"BATCH_SIZE": 32, "LR": 1}, 512),
        ("sbatch run.sub", {"BATCH_SIZE": 8, "GRAD_ACCUM_STEPS": 2, "LR": 1}, 256),
        ("sbatch run.sub", {"BATCH_SIZE": 8, "GRADIENT_ACCUMULATION_STEPS": 4, "LR": 1}, 512),
    ],
)
def test_common_names_alone_do_not_make_it_nanogpt(script, variables, global_batch):
    report = check(job(script=script, NNODES=2, **variables))
    assert (report.problems, report.jobs[0].global_batch) == ((), global_batch)
    assert report.jobs[0].lr


@pytest.mark.parametrize(
    ("name", "nodes", "steps"), [("a", 2, 40), ("a", 8, 40), ("nanogpt", 2, 4)]
)
def test_nanogpt_s_steps_must_still_divide(name, nodes, steps):
    text = job(name, NNODES=nodes, BATCH_SIZE=12, GRADIENT_ACCUMULATION_STEPS=steps, LR=1)
    only(check(text), "batch-split")


def test_steps_under_an_unknown_name_are_not_taken_for_one():
    only(check(job(BATCH_SIZE=8, ACCUM=4, LR=1)), "unchecked", "warning")


def test_a_slip_under_common_names_is_caught():
    sizes = ((1, 64), (2, 32), (4, 64), (8, 8))
    text = "".join(job(f"t-n{n}", NNODES=n, BATCH_SIZE=size, LR=1) for n, size in sizes)
    assert only(check(text), "global-batch").job == "t-n4"


def test_steps_per_gpu_are_a_mistake_in_a_job_that_names_nanogpt():
    text = "".join(
        job(f"nanogpt-n{n}", NNODES=n, BATCH_SIZE=12, GRADIENT_ACCUMULATION_STEPS=32 // n, LR=1)
        for n in (1, 2, 4)
    )
    assert has_errors(check(text).problems)
