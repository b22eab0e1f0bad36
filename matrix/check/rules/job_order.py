"""A job in a stage that does not exist, or that waits for one that will never come before it."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import Table, flatten, node_of, text_of
from matrix.text.problem import Problem
from matrix.text.wording import listing, quoted
from matrix.text.yaml import Scalar

NAMES = STAGE, NEEDS = ("unknown-stage", "unknown-needs")
INPUT = "gitlab"


def check(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    order = pipeline.stages or {}
    for job in pipeline.definitions.values():
        if order and job.stage is not None and job.stage not in order:
            message = f"the pipeline has no stage {quoted(job.stage)}"
            if not (entry := job.config.entries.get("stage")):
                message += ", which is where a job with no `stage` goes"
            hint = pipeline.suggester.hint(job.stage, order)
            hint = hint or f"add it to `stages`, or use {listing([*order][1:-1][:10] or ['.pre'])}"
            place = (node_of(entry.value) if entry else job.key).location
            yield Problem(STAGE, "error", message, place, job.name, hint, once=True)
    yield from _check_needs(pipeline, order)


def _check_needs(pipeline: Pipeline, order: dict[str, int]) -> Iterator[Problem]:
    jobs = {job.name: pipeline.definitions[job.definition] for job in pipeline.jobs}
    jobs |= pipeline.definitions
    waits: dict[str, list[str]] = {}
    for job in pipeline.definitions.values():
        for keyword, node in _awaited(job.config):
            name = text_of(node)
            if (other := jobs.get(name)) is None:
                if not pipeline.remarks.sees_part:
                    message = f"`{keyword}` names {quoted(name)}, which is not a job"
                    hint = pipeline.suggester.hint(name, jobs)
                    yield Problem(NEEDS, "error", message, node.location, job.name, hint, once=True)
            elif order.get(other.stage or "", -1) > order.get(job.stage or "", len(order)):
                message = f"`{keyword}` names {quoted(name)}, which is in a later stage"
                yield Problem(NEEDS, "error", message, node.location, job.name, once=True)
            elif keyword == "needs":
                waits.setdefault(job.name, []).append(other.name)
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"`needs` forms a cycle: {' -> '.join(cycle[:10])}"
        yield Problem(NEEDS, "error", message, jobs[cycle[0]].key.location, cycle[0])


def _awaited(config: Table) -> Iterator[tuple[str, Scalar]]:
    for keyword in ("needs", "dependencies"):
        for item in flatten(config.get(keyword)):
            if isinstance(item, Scalar):
                yield keyword, item
            elif isinstance(item, Table) and isinstance(job := item.get("job"), Scalar):
                elsewhere = item.get("project") or item.get("pipeline")
                if not elsewhere and item.text("optional") != "true":
                    yield keyword, job
