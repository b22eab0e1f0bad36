"""Past one of GitLab's own limits: a name, `needs`, `parallel` or `timeout`."""

import re
from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.gitlab.jobs import parallel_count
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import Table, flatten, node_of
from matrix.text.limits import MAX_NAME_CHARACTERS, MAX_NEEDS, MAX_PARALLEL
from matrix.text.problem import Problem
from matrix.text.wording import quoted
from matrix.text.yaml import Alias

NAME = "gitlab-limit"
INPUT = "gitlab"
_SLURM_DAYS = re.compile(r"(\d{1,9})-(\d\d?)(:\d\d){0,2}")
_UNIT_DAYS = {"y": 365, "mo": 30, "w": 7, "d": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / 86400}
# A word that GitLab's parser of durations has no meaning for. It also reads numbers in words.
_NOT_A_TIME = re.compile(
    r"(?<![a-z])(?!(?:[smhdwy]|(?:sec(?:ond)?|min(?:ute)?|hour|hr|day|dy|week|wk|month|mo|year|yr)s?"
    r"|and|with|plus|an?|half|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|[a-z]+(?:teen|ty)|hundred)(?![a-z]))[a-z]"
)
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?(mo|[ywdhms])")


def check(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    for job in pipeline.jobs:
        if len(job.name) > MAX_NAME_CHARACTERS:
            message = f"the job's name is over GitLab's limit of {MAX_NAME_CHARACTERS} characters"
            yield Problem(NAME, "error", message, job.place.location, job.name, once=True)
    for definition in pipeline.definitions.values():
        config = definition.config
        for keyword, message, hint in _faults(config):
            place = node_of(config.entries[keyword].value).location
            yield Problem(NAME, "error", message, place, definition.name, hint, once=True)


def _faults(config: Table) -> Iterator[tuple[str, str, str]]:
    if (needs := sum(1 for _ in flatten(config.get("needs")))) > MAX_NEEDS:
        yield "needs", f"`needs` lists {needs:,} jobs; GitLab's limit is {MAX_NEEDS}", ""
    if (parallel := config.get("parallel")) and not isinstance(parallel, Alias):
        if (jobs := parallel_count(config)) > MAX_PARALLEL:
            asked = f"{jobs:,}" if jobs < 10**9 else "billions of"
            yield "parallel", f"`parallel` makes {asked} jobs; GitLab's limit is {MAX_PARALLEL}", ""
        elif not jobs and "$" not in (config.text("parallel") or ""):
            yield "parallel", "`parallel` makes no job", "give a number, or a `matrix` of lists"
    timeout = (config.text("timeout") or "")[:100].lower()
    if slurm := _SLURM_DAYS.fullmatch(timeout):
        hint = f"write {int(slurm[1])}d {int(slurm[2])}h"
        yield "timeout", f"GitLab cannot read Slurm's time {quoted(timeout)}", hint
    elif timeout and "$" not in timeout and _NOT_A_TIME.search(timeout):
        yield "timeout", f"GitLab cannot read the time {quoted(timeout)}", "write it as 1d 3h 30m"
    elif sum(float(size) * _UNIT_DAYS[unit] for size, unit in _PART.findall(timeout)) >= 31:
        yield "timeout", "the timeout is over GitLab's limit of one month", ""
