"""A later phase with no earlier one to continue, or a job that is filed in the wrong phase."""

from collections import Counter
from collections.abc import Iterator, Sequence

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by, majority, placement
from matrix.check.rules.topics import BATCH, EVERYTHING
from matrix.text.problem import Problem
from matrix.text.wording import count

NAME = "phase-order"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    if matrix.options.spec or not all(job.command.is_ci for job in matrix.jobs):
        return
    in_file = {job.phase_number or 1 for job in matrix.jobs}
    for workload in matrix.workloads:
        misfiled = dict(_misfiled(workload))
        for job, phase in misfiled.items():
            message = f"this is phase {job.phase}, but has phase {phase}'s batch and learning rate"
            hint = f"phase {phase} has no job of this size"
            yield Problem(
                NAME, "error", message, job.locate("phase"), job.name, hint, topics=EVERYTHING
            )
        if not misfiled:
            yield from _orphans(workload, in_file)


def _misfiled(jobs: Sequence[InferredJob]) -> Iterator[tuple[InferredJob, str]]:
    """Jobs that are unlike their own phase, and exactly fill a gap in another."""
    phases = group_by(jobs, lambda job: job.phase)
    if len(phases) < 2 or jobs[0].is_generated:
        return
    recipes = {
        phase: found[0]
        for phase, group in phases.items()
        if (found := majority((job.global_batch, job.lr) for job in group)) and all(found[0])
    }
    home = {recipe: phase for phase, recipe in recipes.items()}
    taken = {(job.phase, placement(job)) for job in jobs}
    sizes = Counter(map(placement, jobs))
    for job in jobs:
        phase, usual = home.get((job.global_batch, job.lr)), recipes.get(job.phase)
        if phase and (phase, placement(job)) not in taken and "phase" in job.settings:
            alone = len(phases[job.phase]) == 1 and sizes[placement(job)] > 1
            if alone or (usual and usual[0] != job.global_batch and usual[1] != job.lr):
                yield job, phase


def _orphans(jobs: Sequence[InferredJob], in_file: set[int]) -> Iterator[Problem]:
    later = {
        job: phase for job in jobs if (phase := job.phase_number or 1) > 1 and not job.is_generated
    }
    if not later:
        return
    # A job with a slip in its size or phase is reported already, and still stands for its place.
    places = {
        (phase, job.node_type, nodes)
        for job in jobs
        for phase in _possible(job, "phase", job.phase_number or 1)
        for nodes in _possible(job, "nodes", job.nodes if _is_sound(job) else None)
    }
    orphans = [
        job
        for job, phase in later.items()
        if not job.description.needs
        and places.isdisjoint((phase - 1, job.node_type, nodes) for nodes in (job.nodes, None))
    ]
    told = set()
    for job in orphans:
        phase = later[job]
        if phase - 1 not in in_file:
            message = f"the file has phase {phase}, but no phase {phase - 1}"
        elif 2 * len(orphans) <= len(later):  # elsewhere each size continues its own run
            size = f"{count(job.nodes or 1, 'node')} of {job.node_type}".removesuffix(" of ")
            message = f"phase {phase} on {size} has no phase {phase - 1} before it"
        else:
            continue
        if message not in told:
            told.add(message)
            hint = "add that job, or name in `needs` the job whose checkpoint this one continues"
            place = job.locate("phase")
            yield Problem(
                NAME, "warning", message, place, job.name, hint, topics=BATCH, symptom=True
            )


def _possible(job: InferredJob, quantity: str, own: int | None) -> set[object]:
    return {own, *(label.value for label in job.labels if label.quantity == quantity)}


def _is_sound(job: InferredJob) -> bool:
    return job.global_batch == job.intended_batch and not job.invalid
