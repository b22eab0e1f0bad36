"""What each back end is handed: a script for each job, and its options."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from matrix.plan.solver.solution import Solution
from matrix.plan.spec.types import Spec
from matrix.run.launch.after import after_launches
from matrix.run.launch.plans import JobLaunch, launches
from matrix.run.runner.job import UNCOUNTED
from matrix.run.runner.plan_text import plan_text
from matrix.run.runner.scripts import supervisor_call
from matrix.run.targets import pods, sbatch
from matrix.run.targets.own_shell import OwnScript, launcher_of, read_script
from matrix.run.targets.shell import exports
from matrix.text.problem import Problem

# sbatch runs a copy of the script, so only Slurm knows where the script lies.
_BESIDE_THE_SCRIPT = """\
# submit.sh names the runner. Under sbatch alone, it is the one beside this file.
here() { scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\\(.*/\\).*|\\1|p'; }
: "${JOBMATRIX_RUNNER:=$(here).jobmatrix}"
"""


class Launched(NamedTuple):
    """A solved matrix, ready to be written or submitted."""

    spec: Spec
    jobs: Sequence[JobLaunch]
    own_script: OwnScript | None

    @classmethod
    def of(cls, solution: Solution) -> "Launched":
        script = read_script(solution.spec, solution.jobs)
        launcher = launcher_of(solution.spec, solution.jobs, script)
        training = launches(solution, launcher)
        # Of two jobs that become ready together, a scheduler starts the one submitted first.
        return cls(solution.spec, [*training, *after_launches(solution, training)], script)


class Handover(NamedTuple):
    """How to build what one back end needs from a solved job."""

    # A job's script, without the `#!` line and the generated header.
    script: Callable[[Launched, JobLaunch], str]
    # What the back end finds in the job's `options`, such as a Kubernetes manifest.
    options: Callable[[Launched, JobLaunch], Sequence[str]] = lambda matrix, job: ()
    # The options in a pipeline, as shell words. All of its jobs share them, and share one script.
    pipeline_options: Callable[[Launched], Sequence[str]] = lambda matrix: ()
    # The options of an `after` job in a pipeline. None if `pipeline_options` suit it too.
    after_job_options: Callable[[Launched, JobLaunch], Sequence[str]] | None = None
    # The variables that a job needs in a pipeline, beside its own.
    pipeline_variables: Callable[[JobLaunch], dict[str, str]] = lambda job: {}
    # Reports what would make the jobs fail on this back end.
    check: Callable[[Solution], Iterable[Problem]] = lambda solution: ()
    # Whether a job gets the working directory and the environment that it is submitted from.
    inherits_environment: bool = True


def plain_script(_: Launched, job: JobLaunch) -> str:
    """Return a script that exports the job's variables and starts its supervisor."""
    return f"{exports(job.variables)}\n{supervisor_call(plan_text(job.plan))}"


def _sbatch_script(matrix: Launched, job: JobLaunch) -> str:
    """Return the same script as `plain_script`, with the #SBATCH lines that Slurm needs."""
    lines = [f"#SBATCH {each}\n" for each in sbatch.directives(matrix.spec, job, matrix.own_script)]
    variables = exports(job.variables)
    if "'" in variables:
        lines.append("# shellcheck disable=SC2016\n")  # a $ in single quotes is meant
    call = supervisor_call(plan_text(job.plan))
    return f"{''.join(lines)}\n{variables}\n{_BESIDE_THE_SCRIPT}{call}"


HANDOVERS = {
    "slurm": Handover(
        _sbatch_script,
        pipeline_options=lambda matrix: sbatch.pipeline_options(*matrix),
        after_job_options=lambda matrix, job: sbatch.job_options(matrix.spec, job, None),
    ),
    "kubernetes": Handover(
        plain_script,
        options=lambda matrix, job: [json.dumps(pods.manifest(matrix.spec, job))],
        pipeline_options=lambda matrix: pods.pipeline_options(matrix.spec, matrix.jobs),
        pipeline_variables=pods.pipeline_variables,
        check=pods.check,
        inherits_environment=False,
    ),
    "local": Handover(
        plain_script,
        options=lambda matrix, _: () if matrix.spec.local.counts_gpus else (UNCOUNTED,),
        pipeline_options=lambda matrix: () if matrix.spec.local.counts_gpus else (UNCOUNTED,),
    ),
}
