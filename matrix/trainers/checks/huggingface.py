"""Launch checks of the Hugging Face Trainer's flags against a solved job."""

from collections.abc import Iterator

from matrix.text.problem import Problem
from matrix.trainers.behaviour import Context
from matrix.trainers.checks.user_flags import about_option
from matrix.trainers.options import whole_number


def check_against_job(context: Context) -> Iterator[Problem]:
    job, tp = context.job, context.user_flag("--tp_size")
    if tp and whole_number(tp) not in (0, job.tp):
        fault = f"which changes dp, so {job.name} would not train the batch that was solved"
        yield about_option(tp, "error", fault, "delete it")
