"""Jobs and records for tests that import nothing but the runner, and so run on Python 3.9."""

from dataclasses import replace

from matrix.run.runner.job import Job
from matrix.run.runner.plan import LaunchPlan
from matrix.run.runner.record import Attempt, RunRecord
from matrix.run.runner.resume import new_phase

SETTINGS = {"nodes": "N", "micro_batch": "M", "gradient_steps": "A", "lr": "LR", "tp": "TP"}
VARIABLES = {"NODE_TYPE": "box", "GPUS_PER_NODE": "2", "N": "1", "M": "2", "A": "2", "TP": "1"}


def job(values=(), **fields):
    usual = {"phase": "main", "global_batch": 8, "last_step": "10", "settings": SETTINGS}
    plan = LaunchPlan(**{"constants": {"trainer": "hf"}, **usual, **fields})
    return Job("t", plan, {**VARIABLES, "LR": "0.1", **dict(values)})


def attempt(start, end, outcome="exit-1", number=1, of=None):
    of = of or job()
    where = ("slurm", "7", number, "box", of.nodes, of.layout)
    return Attempt("t", of.plan.phase, *where, 1, start, end_step=end, outcome=outcome)


def record(*trained):
    """From each job that has run, with the step that it saved."""
    run = RunRecord("id", "/s", size=trained[0][0].size, point=trained[0][0].point)
    for each, step in trained:
        first = each.plan.first_step
        state = {"inherited_step": first, "saved_step": step, "finished": step == each.last_step}
        run.phases.append(replace(new_phase(each), began=True, **state))
        run.attempts.append(attempt(first, step, of=each))
    return run
