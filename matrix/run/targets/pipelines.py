"""What every pipeline hands the runner: shared plans and options, and each job's variables."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.plan_text import OPTIONS_VARIABLE, PLAN_VARIABLE, shared_plan_text
from matrix.run.targets.backends import HANDOVERS, Launched


class Pipeline(NamedTuple):
    plans: str  # the launch plans of all the jobs, as one text
    options: Sequence[str]  # shell words for the back end, which may refer to a job's variables
    variables: list[dict[str, str]]  # each job's, with those that pick its plan and its options

    @classmethod
    def of(cls, matrix: Launched) -> "Pipeline":
        handover = HANDOVERS[matrix.spec.backend]
        plans, labels = shared_plan_text([job.plan for job in matrix.jobs], _selectors(matrix.jobs))
        variables = [{**job.variables, **handover.pipeline_variables(job)} for job in matrix.jobs]
        for job, label, job_variables in zip(matrix.jobs, labels, variables, strict=True):
            if label:
                job_variables[PLAN_VARIABLE] = label
            if job.plan.reads_only and handover.after_job_options:
                job_variables[OPTIONS_VARIABLE] = shlex.join(
                    handover.after_job_options(matrix, job)
                )
        return cls(plans, handover.pipeline_options(matrix), variables)


def _selectors(jobs: Sequence[JobLaunch]) -> dict[str, list[str]]:
    """Return the variables by which a job can pick its plan, with each job's value."""
    names = (jobs[0].plan.settings.get("phase", ""), "NODE_TYPE")
    given = (name for name in names if all(name in job.variables for job in jobs))
    return {name: [job.variables[name] for job in jobs] for name in given}
