"""A job that GitLab refuses for its name, its keywords, their values or a missing script."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.gitlab.jobs import IN_DEFAULT, JOB, TOP_LEVEL, is_job_name, matrix_rows
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import (
    Items,
    Table,
    flatten,
    is_null,
    node_of,
    scalars,
    typed,
)
from matrix.check.rules.topics import EVERYTHING
from matrix.text.problem import Problem
from matrix.text.wording import choose_from, quoted
from matrix.text.yaml import SYNTAX_HINT, Alias, Node, Scalar

NAMES = INVALID, NO_SCRIPT = ("invalid-job", "no-script")
INPUT = "gitlab"
_WHEN = ("on_success", "on_failure", "always", "manual", "delayed", "never")
_BRING_SETTINGS = ("variables", "extends", "parallel", "script", "tags")


def check(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    suggest = pipeline.suggester.hint
    yield from _check_variables(pipeline.root, None)
    for name, (key, job) in pipeline.root.entries.items():
        if name in TOP_LEVEL and name != "variables":
            if isinstance(job, Table) and "script" in job.entries:
                message = f"{quoted(name)} is a keyword, so it cannot name a job"
                yield _error(key, message, "rename the job", name)
            elif isinstance(job, Table) and name == "default":
                for keyword in _unknown_keywords(job, IN_DEFAULT):
                    hint = "move it to the top level" if keyword in TOP_LEVEL else ""
                    hint = hint or suggest(keyword, IN_DEFAULT) or "put it in a template"
                    message = f"`default` cannot hold {quoted(keyword)}"
                    yield _error(job.entries[keyword].key, message, hint)
        elif not is_job_name(name) or isinstance(job, Alias):
            continue
        elif not isinstance(job, Table):
            hint = f"it is empty; {SYNTAX_HINT}" if is_null(job) else suggest(name, TOP_LEVEL)
            hint = hint or f"a job is a mapping; {SYNTAX_HINT}"
            yield _error(key, f"{quoted(name)} is neither a keyword nor a job", hint)
        elif name in ("true", "false", "nil") or not name.strip():
            yield _error(key, f"{quoted(name)} cannot name a job", "", name)
        else:
            yield from _check_variables(job, name)
            yield from (_error(*fault, name) for fault in _wrong_forms(job))
            for keyword in _unknown_keywords(job, JOB):
                hint = "a variable belongs under `variables`" if keyword.isupper() else ""
                hint = hint or suggest(keyword, JOB)
                vital = keyword.isupper() or any(word in hint for word in _BRING_SETTINGS)
                message = f"a job has no keyword {quoted(keyword)}"
                yield _error(job.entries[keyword].key, message, hint, name, vital)
            runs = any(map(job.get, ("script", "run", "trigger")))
            may_be_elsewhere = job.partial or pipeline.unread  # as in a template that it overrides
            # A keyword that is unknown is often `script` misspelt, and is reported as such.
            if not (runs or may_be_elsewhere) and JOB.issuperset(job.entries):
                hint = "a job needs `script`, `run` or `trigger`; a leading `.` makes it a template"
                yield Problem(NO_SCRIPT, "error", "the job has no script", key.location, name, hint)


def _unknown_keywords(table: Table, keywords: frozenset[str]) -> list[str]:
    """The first few unknown keywords. A table with more is not what it was taken for."""
    return [key for key in table.entries if key not in keywords][:3]


def _error(
    at: Node, message: str, hint: str, job: str | None = None, vital: bool = False
) -> Problem:
    """Make a problem. A `vital` one keeps settings from the job, and so explains its others."""
    topics = EVERYTHING if vital else frozenset()
    return Problem(INVALID, "error", message, at.location, job, hint, topics=topics, once=True)


def _wrong_forms(job: Table) -> Iterator[tuple[Node, str, str]]:
    for keyword in ("before_script", "script", "after_script"):
        if keyword not in job.entries:
            continue
        for line in flatten(job.get(keyword)):
            if isinstance(line, Table):
                hint = "YAML reads `: ` as a key and a value; quote the whole line"
                yield line.node, f"this line of `{keyword}` is a mapping, not text", hint
                break
    for keyword in ("tags", "needs", "dependencies"):
        if isinstance(value := job.get(keyword), Scalar) and "$[[" not in value.text:
            yield value, f"`{keyword}` must be a list", f"write [{value.text[:100]}]"
    for keyword in ("only", "except"):
        if job.get(keyword) and job.get("rules"):
            message = f"`{keyword}` cannot stand beside `rules`"
            yield job.entries[keyword].key, message, "make it a rule"
    for owner in (job, *flatten(job.get("rules"))):
        when = owner.get("when") if isinstance(owner, Table) else None
        if isinstance(when, Scalar) and when.text not in _WHEN and "$[[" not in when.text:
            yield when, f"`when` cannot be {quoted(when.text)}", choose_from(when.text, _WHEN)
    variables = table.entries if (table := job.table("variables")) else {}
    for name, (_, variable) in variables.items():
        if type(variable) is Table:
            for key in filter(variable.entries.__contains__, ("description", "options")):
                message = f"{name} has `{key}`, which only a top-level variable may have"
                yield variable.entries[key].key, message, "delete it, or move the variable there"
    for entry in (entry for row in matrix_rows(job) for entry in row.entries.values()):
        if any(typed(value).kind in ("float", "boolean") for value in scalars(entry.value)):
            message = "`parallel:matrix` takes only text and whole numbers"
            yield node_of(entry.value), message, "quote fractions, `true` and `false`"


def _check_variables(owner: Table, job: str | None) -> Iterator[Problem]:
    variables = owner.get("variables")
    if isinstance(variables, Table):
        for name, (key, value) in variables.entries.items():
            if type(value) is Items or (type(value) is Table and _is_malformed(value)):
                message = f"{name} must be text, or a mapping with `value`"
                hint = "to sweep over a list, use `parallel:matrix`" if type(value) is Items else ""
                yield _error(key, message, hint, job, vital=True)
    elif variables is not None and not isinstance(variables, Alias):
        key = owner.entries["variables"].key
        yield _error(key, "`variables` must be a mapping", "write NAME: value", job)


def _is_malformed(variable: Table) -> bool:
    known = variable.entries.keys() <= {"value", "expand", "description", "options"}
    return not known or isinstance(variable.get("value"), Items | Table)
