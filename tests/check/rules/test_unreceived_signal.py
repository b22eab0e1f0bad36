import pytest

from tests.matrices import check_script, marked, only, sbatch

PROGRAM = "python fit.py --per_device_train_batch_size 4 --learning_rate 1e-3"


def report(command, signal):
    return check_script(sbatch(command, f"--nodes=1 --gres=gpu:1 --signal={signal}"))


@pytest.mark.parametrize("signal", ["USR1@120", "R:SIGTERM"])
def test_a_signal_for_steps_in_a_job_without_one(signal):
    problem = only(report(f"# srun {PROGRAM}\n{PROGRAM}", signal), "unreceived-signal", "warning")
    assert marked(problem) == signal
    assert f"--signal=B:{signal.removeprefix('R:')} " in problem.hint


@pytest.mark.parametrize(
    ("command", "signal"),
    [
        (f"srun {PROGRAM}", "USR1@120"),
        (f"exec {PROGRAM}", "B:USR1@120"),
        (f"exec {PROGRAM}", "RB:USR1@120"),
        (f"mpirun -np 1 {PROGRAM}", "USR1@120"),
    ],
)
def test_a_signal_that_something_receives(command, signal):
    assert report(command, signal).problems == ()
