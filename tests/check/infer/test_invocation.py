import json

import pytest

from tests.matrices import check, job, marked, only

TRAIN = "torchrun --nnodes 2 run.py --per_device_train_batch_size 4 --learning_rate 1e-4"


def with_script(*lines, **variables):
    return check(job(script=json.dumps(lines), **{"NNODES": None, **variables}))


@pytest.mark.parametrize(
    "other",
    [
        "python prepare.py --per_device_train_batch_size 1 --nodes 1",
        "srun -N1 enroot import image",
        "echo pass --learning_rate to change it",
        "wget -N $DATA",
        "torchrun --nnodes 1 score.py --gradient_accumulation_steps 8",
    ],
)
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_only_the_command_that_trains_has_a_say(other, order):
    report = with_script(*[other, TRAIN][::order])
    assert (report.problems, report.jobs[0].global_batch) == ((), 64)


def test_a_step_before_sbatch_does_not_size_the_job():
    settings = {"NNODES": 4, "BATCHSIZE": 8, "GRADIENT_STEPS": 1, "LR": "1e-3"}
    assert not with_script("srun -N1 python prepare.py", "sbatch run.sub", **settings).problems


@pytest.mark.parametrize(
    "script",
    [
        'ARGS="--per_device_train_batch_size 4 --learning_rate 1e-4"\nsrun -N2 run.py $ARGS',
        "sbatch <<END\n#SBATCH -N 2\nsrun run.py --per_device_train_batch_size 4 --learning_rate 1",
        f"echo {TRAIN} > job.sh",
    ],
)
def test_a_command_that_is_put_together(script):
    assert with_script(script).jobs[0].global_batch == 64


def test_a_second_run_is_said_to_be_unchecked():
    problem = only(with_script(TRAIN, TRAIN.replace("size 4", "size 2")), "unchecked", "note")
    assert marked(problem) == "2"


@pytest.mark.parametrize("blank", ['""', "{description: the rate}", "{value: '', description: x}"])
def test_a_blank_that_the_script_or_a_person_fills_in(blank):
    script = TRAIN.replace("1e-4", "${LR:-1e-4}")
    report = check(f"variables: {{LR: {blank}}}\n" + job(script=script, NNODES=None))
    assert [p.severity for p in report.problems] == ["note"] * (blank != '""')
