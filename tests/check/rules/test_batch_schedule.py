import pytest

from matrix.check.validator.validate import validate
from tests.matrices import MEGATRON, check_script, megatron, only, sbatch


def scheduled(schedule):
    program = MEGATRON.replace(
        "--global-batch-size 256", f"--step-batch-size-schedule '{schedule}'"
    )
    return check_script(sbatch(f"srun torchrun --nnodes 2 --nproc_per_node 8 {program}"))


@pytest.mark.parametrize(
    ("ramp", "message"),
    [
        ("48 16 1000", "batch of 48, which is not a multiple of micro batch 2 x dp 16 = 32"),
        ("64 16 1000", "batch of 80"),
        ("32 96 1000", "step of 96 does not divide its rise, 256 - 32 = 224"),
        ("512 32 1000", "above the global batch"),
        ("32 32", "three whole numbers"),
    ],
)
def test_a_ramp_up_that_does_not_divide(ramp, message):
    assert message in only(megatron(f"--rampup-batch-size {ramp}"), "batch-schedule").message


@pytest.mark.parametrize(("minor", "is_ignored"), [(18, True), (17, False), (None, False)])
def test_only_a_megatron_that_is_known_to_be_new_ignores_a_ramp_up(minor, is_ignored, write):
    if minor:
        write("megatron/core/package_info.py", f"MAJOR = 0\nMINOR = {minor}\n")
    command = f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}"
    script = write("train.sbatch", sbatch(f"{command} --rampup-batch-size 32 32 1_000"))
    problems = validate(script).problems
    assert [(p.severity, "ignores it" in p.message) for p in problems] == [
        ("warning", True)
    ] * is_ignored


def test_a_run_that_was_moved_to_more_gpus_after_its_ramp_up():
    problem = only(megatron("--rampup-batch-size 8 8 100 --load ckpt"), "batch-schedule", "warning")
    assert "resumes" in problem.hint


def test_the_global_batch_is_the_schedule_s_last():
    report = scheduled("0:64 250B:128 1T:512")
    assert (report.problems, report.jobs[0].global_batch) == ((), 512)


@pytest.mark.parametrize(
    ("schedule", "message"), [("0:64 1B:80 2B:128", "batch of 80"), ("1B:64", "must start at 0")]
)
def test_every_batch_of_a_schedule_is_checked(schedule, message):
    assert message in only(scheduled(schedule), "batch-schedule").message


def test_a_schedule_excludes_a_global_batch():
    assert "refuses" in only(megatron("--step-batch-size-schedule 0:256"), "batch-schedule").message
