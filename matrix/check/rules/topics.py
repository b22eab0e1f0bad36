"""One mistake, one message.

A problem has topics: the parts of a job that it is about. An error on a topic explains every later
problem of that job on the same topic.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.infer.vocabulary import variables_of
from matrix.core.batch import FACTORS, RATES
from matrix.text.problem import Problem

BATCH = frozenset({"batch"})
RATE = frozenset({"rate"})
SIZE = frozenset({"size"})
EVERYTHING = BATCH | RATE | SIZE


def topics_of(quantity: str) -> frozenset[str]:
    if quantity in FACTORS:
        return BATCH
    if quantity in RATES:
        return RATE
    return frozenset({quantity}) if quantity in ("seq_len", "steps") else EVERYTHING


def variable_topics(jobs: Iterable[InferredJob], names: Iterable[str]) -> frozenset[str]:
    """The topics on which these jobs go wrong if these variables are wrong."""
    names, topics = set(names), frozenset[str]()
    if job := next(iter(jobs), None):  # the jobs of one definition have the same settings
        for setting in job.trainer.settings:
            if not setting.optional and names.intersection(variables_of(setting)):
                topics |= topics_of(setting.holds)
        for quantity, value in job.settings.items():
            if value.name in names:
                topics |= topics_of(quantity)
    return topics


def on_a_guess(job: InferredJob, problem: Problem) -> Problem:
    """Turn an error into a warning with no edits, if the job's numbers rest on a guess."""
    if not job.guess or problem.severity != "error":
        return problem
    hint = "; ".join(filter(None, (problem.hint, job.guess)))
    return replace(problem, severity="warning", hint=hint, edits=())


def blame_template_or_job(matrix: Matrix, found: Iterable[Problem]) -> Iterator[Problem]:
    """Place each problem on a shared line if it fails all its users, and otherwise on the job."""
    jobs = {job.name: job for job in matrix.jobs}
    weighed = (on_a_guess(jobs[problem.job or ""], problem) for problem in found)
    if not (by_place := group_by(weighed, lambda problem: problem.location)):
        return
    users = Counter(
        place for job in matrix.jobs for place in {v.place for v in job.settings.values()}
    )
    for location, problems in by_place.items():
        values = jobs[problems[0].job or ""].settings.values()
        shared = next((v for v in values if users[v.place] > 1 and v.location == location), None)
        if shared is None:
            yield from problems
        elif len(problems) >= users[shared.place]:
            yield from (replace(each, message=problems[0].message, once=True) for each in problems)
        else:
            where = shared.location
            for problem in problems:
                job = jobs[problem.job or ""]
                nodes = job.settings.get("nodes")
                own = nodes.location if nodes and users[nodes.place] == 1 else job.location
                file = "" if where.file == own.file else f" of {where.file}"
                hint = f"{problem.hint}; it takes {shared.name} from line {where.line}{file}"
                yield replace(problem, location=own, hint=hint)
