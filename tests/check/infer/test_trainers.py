import pytest

from matrix.text.problem import has_errors
from tests.matrices import check, check_script, job, only


@pytest.mark.parametrize(
    ("script", "variables"),
    [
        ("torchrun main.py --batch_size 32 --learning_rate 1e-3", {}),
        ("torchrun main.py --batch-size 32 --lr 1e-3", {}),
        ("sbatch run.sub", {"BATCH_SIZE": 32, "LR": "1e-3"}),
        ("sbatch run.sub", {"BATCHSIZE": 32, "LEARNING_RATE": "1e-3"}),
        ("sbatch run.sub", {"BATCH_SIZE": 8, "GRAD_ACCUM_STEPS": 2, "LR": "1e-3"}),
        ("sbatch run.sub", {"BATCH_SIZE": 8, "GRADIENT_ACCUMULATION_STEPS": 4, "LR": "1e-3"}),
        ("sbatch run.sub", {"BATCH_SIZE": 8, "ACCUM": 4, "LR": "1e-3"}),
    ],
)
def test_a_plain_batch_size_alone_gives_no_global_batch(script, variables):
    report = check(job(script=script, NNODES=2, **variables))
    assert (report.jobs[0].global_batch, report.jobs[0].lr.text) == (None, "1e-3")
    [problem] = report.problems
    assert "may count one GPU's samples, or all" in problem.message


@pytest.mark.parametrize(("name", "batch"), [("t_2x8x32", 32), ("t_2x8x32", 512), ("t_gbs512", 32)])
def test_a_name_settles_what_a_plain_batch_size_counts(name, batch):
    report = check(job(name, NNODES=2, BATCHSIZE=batch, LEARNING_RATE="1e-3"))
    assert (report.problems, report.jobs[0].global_batch) == ((), 512)
    assert report.jobs[0].lr.text == "1e-3"


@pytest.mark.parametrize(
    ("flags", "micro_batch", "global_batch"),
    [
        ("--device-batch-size=16", 16, None),
        ("--global_batch_size 4096 --pipeline_model_parallel_size 2 --vpp_size 4", None, 4096),
        ("per_device_batch_size=0.5 learning_rate=1e-3", None, None),
    ],
)
def test_an_unknown_program_may_have_gradient_steps_of_its_own(flags, micro_batch, global_batch):
    report = check_script(f"torchrun --nproc_per_node 8 own.py {flags}", "a.sh")
    [read] = report.to_json()["jobs"]
    assert (read["micro_batch"], read["gradient_steps"]) == (micro_batch, None)
    assert read["global_batch"] == global_batch
    assert not has_errors(report.problems)


@pytest.mark.parametrize(
    ("name", "nodes", "steps"), [("a", 2, 40), ("a", 8, 40), ("nanogpt", 2, 4)]
)
def test_nanogpt_s_steps_must_still_divide(name, nodes, steps):
    text = job(name, NNODES=nodes, BATCH_SIZE=12, GRADIENT_ACCUMULATION_STEPS=steps, LR=1)
    only(check(text), "batch-split")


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


def test_steps_under_an_unknown_name_are_not_taken_for_one():
    sizes = ((1, 32, 2), (2, 32, 1), (4, 16, 1), (8, 8, 1))
    text = "".join(job(f"t-n{n}", NNODES=n, BATCH_SIZE=b, ACCUM=a, LR=1) for n, b, a in sizes)
    report = check(text)
    assert {each.global_batch for each in report.jobs} == {None}
    assert not has_errors(report.problems)
