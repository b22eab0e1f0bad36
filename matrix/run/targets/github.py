"""A solved matrix as one GitHub Actions workflow, and what GitHub asks of it.

One GitHub job submits all the runs and follows them. GitHub's runner takes one job at a time, so
with a job for each of ours, runs would train in turn, and be cancelled after a day of waiting.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matrix.plan.solver.solution import Solution
from matrix.plan.spec.types import Spec
from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.job_list import INPUT_VARIABLES, JOBS_FILE, PLANS_FILE, escaped, job_line
from matrix.run.targets.backends import HANDOVERS, Launched
from matrix.run.targets.generated import RUNNER_LINE, Options, header
from matrix.run.targets.pipelines import Pipeline
from matrix.run.targets.runner_copy import FOLDER_NAME
from matrix.run.targets.shell import exports, wrapped_lines
from matrix.run.targets.yaml_text import yaml_block
from matrix.text.expanded import Expanded
from matrix.text.numbers import DAY, HOUR
from matrix.text.problem import NoSolution, Problem, has_errors
from matrix.text.wording import count, slug

# GitHub's limits. No linter checks them.
_LONGEST_JOB_MIN = 5 * DAY
_MOST_BYTES = 512_000  # past it, a run fails with no jobs and no reason
_LONGEST_STEP = 16_000  # characters; GitHub refuses the whole file somewhere past 20,000

_QUEUE_MIN = DAY  # assumed, for a whole run
_SPARE_MIN = HOUR  # to check out, to submit and to write the summary
_ROOM_FOR_CAT = 100  # characters, for the `cat` command around a step's text
_HOSTED_RUNNERS = ("ubuntu-", "windows-", "macos-")

_INPUTS = {
    "runs": {
        "description": "The runs to submit, by the names of their first jobs. * matches anything.",
        "type": "string",
        "required": True,
        "default": "*",
    },
    "resume": {
        "description": "To resume a submission, give the directory that its summary shows.",
        "type": "string",
    },
    "accept_changes": {
        "description": "Resume although a training setting was edited.",
        "type": "boolean",
        "default": False,
    },
}
_CHECKOUT = {
    "uses": "actions/checkout@v5",
    "with": {"persist-credentials": False, "submodules": "recursive"},
}

Step = Mapping[str, object]


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """Return the workflow's text by its path. Raises NoSolution if GitHub would refuse the file."""
    spec, matrix = solution.spec, _with_snapshots(Launched.of(solution))
    detached = _too_long_to_follow(matrix.jobs)
    job: dict[str, object] = {
        "name": _title(len(detached), len(matrix.jobs)),
        "runs-on": list(spec.github.runs_on),
        **({"environment": spec.github.environment} if spec.github.environment else {}),
        "timeout-minutes": _LONGEST_JOB_MIN,
        "defaults": {"run": {"shell": "bash"}},
        "steps": list(_steps(matrix, detached, options)),
    }
    name = " ".join(map(slug, [spec.name, *options.part]))
    sections: list[dict[str, object]] = [
        # The list of runs shows this name beside the tick, which must not read as "trained".
        {"name": name, **({"run-name": f"{name}: {job['name']}"} if detached else {})},
        {"on": {"workflow_dispatch": {"inputs": _INPUTS}}},
        {"permissions": {"contents": "read"}},
        {"jobs": {"submit": job}},
    ]
    text = header(spec, solution.jobs, options.command, solution.gpu_hours)
    text += RUNNER_LINE if options.with_runner else ""
    text += "".join(f"\n{yaml_block(section)}" for section in sections)
    if (size := len(text.encode())) > _MOST_BYTES:
        message = f"the workflow has {size:,} bytes, and GitHub allows {_MOST_BYTES:,}"
        hint = "render a workflow for each --node-type, or for a part of the sweep with --only"
        raise NoSolution(Problem("github-limits", "error", message, hint=hint))
    return {options.output: text}


def _with_snapshots(matrix: Launched) -> Launched:
    """Make each job run from a copy of the checkout, if its back end uses the checkout at all.

    A job may outlive the workflow that submitted it, and the next workflow resets the checkout.
    """
    if not HANDOVERS[matrix.spec.backend].inherits_environment:
        return matrix
    jobs = [job._replace(plan=replace(job.plan, snapshot=True)) for job in matrix.jobs]
    return matrix._replace(jobs=jobs)


def _title(detached: int, jobs: int) -> str:
    if not detached:
        return "Submit and follow"
    return "Submit only, not followed" if detached == jobs else "Submit, follow only short runs"


def _steps(matrix: Launched, detached: set[str], options: Options) -> Iterator[Step]:
    """Yield the workflow's steps. The `detached` jobs are submitted, but not followed."""
    spec, pipeline = matrix.spec, Pipeline.of(matrix)
    runner = f"python3 {FOLDER_NAME}" if options.with_runner else "jobmatrix runner"

    def step(name: str, arguments: str, **keys: object) -> Step:
        # Only the step's own process is signalled, so no shell may stand in between.
        return {"name": name, **keys, "run": f"exec {runner} github-{arguments}"}

    yield _CHECKOUT
    yield from _steps_that_write(
        "List the jobs", JOBS_FILE, "JOBS", _job_list(matrix, pipeline, detached)
    )
    yield from _steps_that_write("List what they launch", PLANS_FILE, "PLAN", pipeline.plans)
    yield step("Submit", f"submit {spec.backend}", env=_environment(spec))
    if len(detached) < len(matrix.jobs):
        yield step("Follow", f"follow {_LONGEST_JOB_MIN - _SPARE_MIN}")
    yield step("Cancel the jobs", "cancel", **{"if": "cancelled()"})
    arguments = options.report_arguments.replace("${{", "$''{{")  # they are in single quotes
    yield step("Write the summary", f"summarize{arguments}", **{"if": "always()"})


def _environment(spec: Spec) -> dict[str, str]:
    """Pass the inputs and secrets as variables. Inside a script, they would be run as shell."""
    expressions = {variable: f"inputs.{name}" for name, variable in INPUT_VARIABLES.items()}
    expressions |= {name: f"secrets.{name}" for name in spec.github.secrets}
    return {name: "${{ " + expression + " }}" for name, expression in expressions.items()}


def _job_list(matrix: Launched, pipeline: Pipeline, detached: set[str]) -> str:
    """Return the list of jobs that the runner reads, with the variables that all share on top.

    The variables are `export` lines, since GitHub's `env` expands no $NAME and ignores case.
    """
    first, *others = pipeline.variables
    shared = {
        name: text
        for name, text in first.items()
        if not any(isinstance(job.get(name), Expanded) for job in pipeline.variables)
        and all(job.get(name) == text for job in others)
    }
    options = "".join(f"options {line}\n" for line in wrapped_lines(pipeline.options) if line)
    parts = [options + exports(shared)]
    for job, variables in zip(matrix.jobs, pipeline.variables, strict=True):
        own = {name: text for name, text in variables.items() if name not in shared}
        parts.append(job_line(job.name, job.needs, is_detached=job.name in detached) + exports(own))
    return "\n".join(parts)


def _steps_that_write(name: str, file: str, mark: str, text: str) -> Iterator[Step]:
    """Yield the steps that write `text` to a temporary file: one step, unless it is long."""
    most, parts = _LONGEST_STEP - _ROOM_FOR_CAT, [""]
    for line in escaped(text).splitlines(keepends=True):
        if len(line) > most:
            message = f"a line of {len(line):,} characters is too long for a step: {line[:40]}..."
            hint = "keep that value in a file of the repository"
            raise NoSolution(Problem("github-limits", "error", message, hint=hint))
        if len(parts[-1]) + len(line) > most:
            parts.append("")
        parts[-1] += line
    for number, part in enumerate(parts, start=1):
        yield {
            "name": f"{name} ({number} of {len(parts)})" if len(parts) > 1 else name,
            "run": f"cat >>\"$RUNNER_TEMP/{file}\" <<'{mark}'\n{part}{mark}\n",
        }


def _longest_min(job: JobLaunch) -> float:
    """Return the most minutes that a job may take, or 0 if that is not known.

    That is the time limit of all its attempts, or else the slow end of its estimate.
    """
    solved, speed = job.solved, job.solved.speed
    if solved.time_limit_min:
        return (1 + solved.restarts) * solved.time_limit_min
    if not speed or job.plan.reads_only:  # an `after` job has no estimate of its own
        return 0
    return (speed.hours or 0) * HOUR * (1 + speed.error)


def _too_long_to_follow(jobs: Sequence[JobLaunch]) -> set[str]:
    """Return the names of all the jobs of each run that may outlast a GitHub job."""
    run_of: dict[str, str] = {}  # for each job, the name of its run's first job
    ends_min: dict[str, float] = {}
    for job in jobs:
        run_of[job.name] = run_of[job.needs] if job.needs else job.name
        starts_min = ends_min[job.needs] if job.needs else _QUEUE_MIN
        ends_min[job.name] = starts_min + _longest_min(job)
    limit_min = _LONGEST_JOB_MIN - _SPARE_MIN
    long_runs = {run_of[name] for name, end_min in ends_min.items() if end_min > limit_min}
    return {name for name, run in run_of.items() if run in long_runs}


def check(solution: Solution) -> Iterator[Problem]:
    """Report GitHub settings that cannot work, and runs that are too long to follow."""
    spec, place = solution.spec, solution.spec.where.get("github")
    hosted = [label for label in spec.github.runs_on if label.startswith(_HOSTED_RUNNERS)]
    if hosted and "self-hosted" not in spec.github.runs_on:
        message = f"{hosted[0]} is one of GitHub's own runners, which are not on your cluster"
        hint = "they also end a job after 6 hours; add the label self-hosted"
        yield Problem("github", "warning", message, place, hint=hint)
    if spec.github.secrets and not HANDOVERS[spec.backend].inherits_environment:
        message = f"github.secrets do not reach the jobs on {spec.backend}"
        hint = "keep them in a Kubernetes Secret, and name it under envFrom in kubernetes.pod"
        yield Problem("github", "warning", message, place, hint=hint)
    if has_errors(solution.problems):
        return
    jobs = Launched.of(solution).jobs
    if detached := _too_long_to_follow(jobs):
        runs = [job.name for job in jobs if job.name in detached and not job.needs]
        message = f"{count(len(runs), 'run')} may outlast GitHub's five days, such as {runs[0]}"
        hint = (
            "the workflow submits such a run and leaves it running; `jobmatrix status` follows it"
        )
        yield Problem("github-limits", "note", message, hint=hint)
