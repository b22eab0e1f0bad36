"""Report launch settings that are ignored, or that contradict the solved jobs.

What is certain to train the wrong thing, or to fail, is an error. A guess never is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from matrix.check.infer.invocation import Invocation
from matrix.check.launch import allocation, checkpoints, ranks, settings
from matrix.check.launch.from_job import FollowedJob, launch_of, unless_one_is_right
from matrix.check.launch.shared import RULES, check_invocation
from matrix.check.launch.solved_flags import FlagCheck
from matrix.check.readers.ignore_comments import ignored_rules
from matrix.core.job import Job
from matrix.plan.solver.solution import Solution
from matrix.run.targets import own_shell, sbatch
from matrix.run.targets.shell import representatives
from matrix.text.problem import InputError, Location, Problem
from matrix.trainers.deepspeed_config import check_config

_MOST_FOLLOWED = 64  # kinds of job to follow a shell for; each takes milliseconds


def check_launch(solution: Solution) -> list[Problem]:
    """Return every launch problem of a solution: each cause once, for the first job it affects."""
    spec, launch = solution.spec, solution.spec.launch
    script = own_shell.read_script(spec, solution.jobs)
    launcher = own_shell.launcher_of(spec, solution.jobs, script)
    jobs = {job.name: job for job in solution}

    @cache
    def launched(name: str) -> FollowedJob:
        job = jobs[name]
        options = sbatch.script_overrides(spec, job, launcher, script) if script else []
        return launch_of(solution.spec_of(job), job, options)

    kinds = _kinds_of_job(solution)
    found = list(checkpoints.check_own_directory(solution))
    launches: list[FollowedJob] = []
    try:
        followed = _thinned(kinds) if own_shell.has_shell(spec) else kinds
        launches = [launched(job.name) for job in followed]
        found += checkpoints.check_phases(launches, launched, jobs)
    except InputError as error:
        message = f"{launch.script or 'launch'} is not checked: {error.problems[0].message}"
        found.append(Problem("launch", "note", message))
    if launch.command:
        found += ranks.check_command(solution, launches)
        found += settings.check_replaced_variables(solution)
        found += [p for job in kinds for p in FlagCheck(solution.spec_of(job), job).problems()]
        found += check_config(solution.jobs, launch.deepspeed_config)
    elif not script:
        found += settings.check_published_script(solution)
    elif launches and not any(each.commands for each in launches):
        message = f"{launch.script} starts no program that can be seen, so it is not checked"
        found.append(Problem("launch", "warning", message))
    for each in launches:
        found += unless_one_is_right(_check_invocation(each, one) for one in each.invocations)
    found += ranks.check_script(solution, script)
    found += checkpoints.check_shared_directories(launches)
    found += settings.check_constants(launches)
    found += settings.check_swept_keys(solution, launches)
    # A spec that does not name its script has no line to point at.
    place = launch.place or (Location(launch.script) if script and launch.script else None)
    return list(_each_cause_once(found, place))


def _check_invocation(launch: FollowedJob, invocation: Invocation) -> list[Problem]:
    """The checks that `validate` applies too, and then those that need the solved job."""
    found = list(check_invocation(invocation, launch.known))
    if launch.spec.launch.command:  # jobmatrix starts its ranks, and ranks.py checks the rest
        found = [problem for problem in found if problem.rule != allocation.RULE]
    found = ranks.with_solved_size(launch, invocation, found)
    texts = (source.text for source in invocation.document.sources)
    ignored = set(RULES).intersection(ignored_rules("\n".join(texts)))
    found = [problem for problem in found if problem.rule not in ignored]
    found += settings.check_received(launch, invocation) if launch.has_shell else ()
    found += checkpoints.check_progress_path(launch, invocation)
    found += checkpoints.check_trial_directory(launch, invocation)
    return found


def _kinds_of_job(solution: Solution) -> list[Job]:
    """One job for each setup, and one for each value of a swept key."""
    by_value: dict[object, Job] = {}
    for job in solution:
        for value in (("lr", job.lr), ("phase", job.phase), *job.point.items()):
            by_value.setdefault(value, job)
    kinds = [*representatives(solution.jobs), *by_value.values()]
    return list({job.name: job for job in kinds}.values())


def _thinned(jobs: Sequence[Job]) -> list[Job]:
    """An even sample, with each size of node's jobs on the fewest and the most nodes."""
    by_size = sorted(jobs, key=lambda job: job.nodes)
    fewest = {job.gpus_per_node: job for job in reversed(by_size)}
    most = {job.gpus_per_node: job for job in by_size}
    stride = -(-len(jobs) // _MOST_FOLLOWED)
    sample = [*jobs[::stride], *fewest.values(), *most.values()]
    return list({job.name: job for job in sample}.values())


def _each_cause_once(found: list[Problem], launch_place: Location | None) -> Iterator[Problem]:
    seen = set()
    for problem in sorted(found, key=lambda problem: problem.severity != "error"):
        place = problem.location
        # A shared check's message has each job's own numbers, but one line is one mistake.
        in_file = place if place and own_shell.is_in_a_file(place) else None
        cause = problem.key or ((problem.rule, in_file) if problem.once else problem.message)
        if cause not in seen:
            seen.add(cause)
            yield replace(problem, location=in_file or launch_place)
