"""What every pipeline hands the runner: shared plans and options, and each job's variables."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.plan_text import OPTIONS_VARIABLE, PLAN_VARIABLE, shared_plan_text
from matrix.run.targets.backends import HANDOVERS, Launched


class Pipeline(NamedTuple):
    plans: str
    options: Sequence[str]  # shell words for the back end, which may refer to a job's variables
    variables: list[dict[str, str]]  # each job's, with those that pick its plan and its options

    @classmethod
    def of(cls, matrix: Launched) -> "Pipeline":
        handover = HANDOVERS[matrix.spec.backend]
        plans, labels = shared_plan_text([job.plan for job in matrix.jobs], _selectors(matrix.jobs))
        variables = [{**job.variables, **handover.pipeline_variables(job)} for job in matrix.jobs]
        for job, label, own in zip(matrix.jobs, labels, variables, strict=True):
            if label:
                own[PLAN_VARIABLE] = label
            if job.plan.reads_only and handover.reader_options:
                own[OPTIONS_VARIABLE] = shlex.join(handover.reader_options(matrix, job))
        return cls(plans, handover.pipeline_options(matrix), variables)


def _selectors(jobs: Sequence[JobLaunch]) -> dict[str, list[str]]:
    """The variables that may name a section of the plans, with each job's value."""
    names = (jobs[0].plan.settings.get("phase", ""), "NODE_TYPE")
    given = (name for name in names if all(name in job.variables for job in jobs))
    return {name: [job.variables[name] for job in jobs] for name in given}
