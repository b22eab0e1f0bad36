"""Read a GitHub workflow: one job for each launch, in each combination of each job's matrix."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.check.readers.description import Command, Document, Gap, JobDescription
from matrix.check.readers.fields import Field, part_of, root_field
from matrix.check.readers.github.expressions import Context, expand, holds, text_of
from matrix.check.readers.github.generated import listed_jobs
from matrix.check.readers.github.matrices import Combination, combinations
from matrix.check.readers.gitlab.values import node_of
from matrix.check.readers.project import Project
from matrix.check.readers.shell.commands import Shell
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.scripts import evaluated, may_train
from matrix.check.readers.shell.state import State
from matrix.check.readers.shell.text import (
    ASSUMED,
    MAYBE,
    UNSET,
    Piece,
    Text,
    doubted,
    known,
    shown,
)
from matrix.text import yaml
from matrix.text.limits import MAX_JOBS, MAX_SHELL_STEPS_IN_ALL
from matrix.text.source import Budget, Source, Span, over_limit

_ENVIRONMENT_FILE = "/github/env"  # stands for $GITHUB_ENV, which passes variables to later steps
_ASSIGNMENT = re.compile(r"^([A-Za-z_]\w*)(=|<<)(.*)", re.MULTILINE)
_SHELL = re.compile(r"(?:\S*/)?(?:ba)?sh\b.*|")


@dataclass(eq=False, kw_only=True)
class _Workflow(Document):
    job_keys: dict[str, Span]  # in the order of the file

    def definition_at(self, source: Source, line: int) -> str | None:
        above = [name for name, key in self.job_keys.items() if key.line <= line]
        return above[-1] if above and source is self.source else None

    def is_private(self, job: JobDescription, span: Span) -> bool:
        """Never: a value may serve every step, and every combination of a matrix."""
        return False


def read(source: Source, project: Project) -> Document | None:
    if "jobs" not in source.text or source.name.lower().endswith(".toml"):
        return None
    roots = [root for root in project.parse_yaml(source)[:1] if isinstance(root, yaml.Mapping)]
    keys = {key.text for root in roots for key in root.items[::2] if isinstance(key, yaml.Scalar)}
    if not keys >= {"on", "jobs"}:
        return None
    workflow = root_field(roots[0])
    reader = _JobReader(workflow, project)
    written = workflow["jobs"].entries
    jobs = [each for job in written.values() for each in reader.describe(job)]
    job_keys = {name: job.key for name, job in written.items()}
    return _Workflow(format="github", sources=project.sources, jobs=jobs, job_keys=job_keys)


class _JobReader:
    def __init__(self, workflow: Field, project: Project) -> None:
        self._workflow = workflow
        self._files = Files(project, (str(project.root),))
        self._budget = Budget("the jobs' matrices and scripts", MAX_SHELL_STEPS_IN_ALL, "steps")
        self._names: Counter[str] = Counter()
        events = workflow["on"] or workflow["true"]  # YAML 1.1 takes an unquoted `on` for true
        # Whoever starts the workflow may give other inputs.
        self._inputs = {
            f"inputs.{name.lower()}": doubted(text_of(each["default"]), ASSUMED)
            for event in ("workflow_call", "workflow_dispatch")
            for name, each in events[event]["inputs"].entries.items()
            if each["default"].text and "${{" not in each["default"].text
        }

    def describe(self, job: Field) -> Iterator[JobDescription]:
        if generated := list(listed_jobs(job, self._files)):
            yield from generated
            return
        rows = combinations(job["strategy"]["matrix"], Budget("this matrix's values"))
        if self._names.total() + len(rows) > MAX_JOBS:
            raise over_limit("the workflow is", MAX_JOBS, "jobs", job.key)
        for row in rows:
            label = f" ({', '.join(value.text for value in row.values())})" if row else ""
            context = self._context(row, is_swept=len(rows) > 1)
            runner = job["runs-on"]
            labels = (self._expand(each, context) for each in runner.items or [runner])
            if any(shown(each).startswith("windows") for each in labels):
                continue  # its steps are PowerShell
            launches = list(self._launches(job, context))
            for command, script, unread in launches:
                name = job.name + label + (f":{script.key.line}" if len(launches) > 1 else "")
                self._names[name] += 1
                assert job.value is not None
                yield JobDescription(
                    name=name if self._names[name] == 1 else f"{name} #{self._names[name]}",
                    definition=job.name,
                    place=job.key,
                    body=node_of(job.value),
                    commands=[command],
                    script=[script.text],
                    unread=unread,
                    partial=bool(unread),
                )

    def _context(self, row: Combination, is_swept: bool) -> Context:
        context = dict(self._inputs)
        for name, value in row.items():
            if value.scalar:
                text = self._expand(value, self._inputs)
                context[f"matrix.{name.lower()}"] = tuple(p._replace(swept=is_swept) for p in text)
        return context

    def _expand(self, written: Field, context: Context) -> Text:
        self._budget.spend(1 + len(written.text) // 8, written.place)
        return expand(text_of(written), context, self._budget)

    def _launches(self, job: Field, context: Context) -> Iterator[tuple[Command, Field, list[Gap]]]:
        """Each command that may train, with its step's script and what that could not read."""
        environment = self._variables(self._workflow, context) | self._variables(job, context)
        for step in job["steps"].items:
            if not step["run"] or not _SHELL.fullmatch(self._setting(job, step, "shell").text):
                continue
            self._budget.spend(1 + len(environment), step.key)
            own = environment | self._variables(step, _with_variables(context, environment))
            step_context = _with_variables(context, own)
            if (runs := holds(step["if"], step_context)) is False:
                continue
            if holds(step["if"], step_context, outside_matrix=True) is None:
                # It may not run in this combination, so it may never get these values.
                own = {name: (_unsure_if_swept(text), key) for name, (text, key) in own.items()}
                step_context = {name: _unsure_if_swept(text) for name, text in step_context.items()}
            shell = self._shell(job, step, own, step_context)
            script = self._expand(step["run"], step_context)
            found = evaluated(shell, lambda: shell.run_file(script, "", ()))  # noqa: B023
            self._budget.spend(self._files.budget.spent, step.key)
            environment |= _exported(shell.state.files[_ENVIRONMENT_FILE], is_sure=bool(runs))
            for command in found.commands:
                if may_train(command):
                    yield command, step["run"], list(found.unread)

    def _variables(self, owner: Field, context: Context) -> dict[str, tuple[Text, Span]]:
        written = owner["env"].entries
        return {name: (self._expand(each, context), each.key) for name, each in written.items()}

    def _setting(self, job: Field, step: Field, name: str) -> Field:
        return step[name] or job["defaults"]["run"][name] or self._workflow["defaults"]["run"][name]

    def _shell(
        self, job: Field, step: Field, variables: dict[str, tuple[Text, Span]], context: Context
    ) -> Shell:
        root, self._files.budget.spent = str(self._files.root), 0
        folder = known(self._expand(self._setting(job, step, "working-directory"), context))
        folders = () if folder is None else (os.path.normpath(self._files.root / folder),)
        state = State({}, folders, arguments=(), files={_ENVIRONMENT_FILE: (Piece("", step.key),)})
        # An action or the runner may set further variables, so a script's defaults are not sure.
        shell = Shell(state, False, self._files)
        shell.assign("GITHUB_ENV", (Piece(_ENVIRONMENT_FILE, step.key),), step.key, export=True)
        shell.assign("GITHUB_WORKSPACE", (Piece(root, step.key),), step.key)
        for name, (text, key) in variables.items():
            shell.assign(name, text, key, export=True)
        return shell


def _with_variables(context: Context, variables: dict[str, tuple[Text, Span]]) -> Context:
    return {**context, **{f"env.{name.lower()}": text for name, (text, _) in variables.items()}}


def _exported(written: Text, is_sure: bool) -> dict[str, tuple[Text, Span]]:
    """The variables in what a step appended to $GITHUB_ENV."""
    variables = {}
    for found in _ASSIGNMENT.finditer(shown(written)):
        key = part_of(written, *found.span(1))[0]
        text = part_of(written, *found.span(3)) or (Piece("", key.place),)
        is_plain = is_sure and found[2] == "=" and key.doubt < MAYBE
        variables[found[1]] = (text if is_plain else doubted(text, MAYBE), key.place)
    return variables


def _unsure_if_swept(text: Text) -> Text:
    return tuple(piece._replace(doubt=UNSET) if piece.swept else piece for piece in text)
