"""The jobs that GitLab creates: defaults filled in, variables inherited, `parallel` expanded."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from matrix.check.readers.description import JobDescription, Value
from matrix.check.readers.gitlab.merges import Remarks
from matrix.check.readers.gitlab.values import Items, Table, YamlValue, flatten, scalars, text_of
from matrix.check.readers.gitlab.variables import VariableReader, variable_of
from matrix.check.readers.project import Project
from matrix.check.readers.shell.scripts import CiScripts
from matrix.text.limits import MAX_JOBS, MAX_PARALLEL
from matrix.text.source import Budget, over_limit
from matrix.text.yaml import Node, Scalar

# An integration test holds these keywords to GitLab's own schema.
DEFAULTS = ("image", "services", "before_script", "after_script", "cache")
TOP_LEVEL = frozenset(
    (*DEFAULTS, "default", "include", "spec", "stages", "types", "variables", "workflow")
)
IN_DEFAULT = frozenset(
    (
        *DEFAULTS,
        "artifacts",
        "hooks",
        "id_tokens",
        "identity",
        "interruptible",
        "retry",
        "tags",
        "timeout",
    )
)
DEFAULT_STAGES = ("build", "test", "deploy")
JOB = frozenset(
    """
    after_script allow_failure artifacts before_script cache coverage dast_configuration
    dependencies description environment except extends hooks id_tokens identity image inherit
    inputs interruptible manual_confirmation needs only pages parallel publish release
    resource_group retry rules run script secrets services stage start_in tags timeout trigger
    variables when
    """.split()  # noqa: SIM905 - a list would take a line a word
)
_DESCRIBED = frozenset(("variables", "extends", "parallel", "script", "tags"))


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    """A visible top-level key. `parallel` makes several jobs of one."""

    name: str
    key: Node
    config: Table  # after `extends` and `!reference`
    script: tuple[Scalar, ...]  # `before_script`, then `script`
    tags: tuple[Scalar, ...]

    @property
    def stage(self) -> str | None:
        """The job's stage, or None if it may come from something that cannot be seen."""
        if self.config.get("stage") is None:
            return None if self.config.partial else "test"
        return self.config.text("stage")


def is_job_name(name: str) -> bool:
    return not name.startswith(".") and name not in TOP_LEVEL


def define_jobs(root: Table) -> list[Definition]:
    defaults = {key: root.get(key) for key in DEFAULTS}
    if default := root.table("default"):
        defaults |= {key: entry.value for key, entry in default.entries.items()}
    budget = Budget("scripts")
    lines: dict[tuple[YamlValue | None, ...], tuple[Scalar, ...]] = {}

    def gather(config: Table, *keys: str) -> tuple[Scalar, ...]:
        values = tuple(
            config.get(key) or (defaults.get(key) if _inherits(config, "default", key) else None)
            for key in keys
        )
        if values not in lines:
            budget.spend(sum(v.size for v in values if isinstance(v, Items)), config.node)
            lines[values] = tuple(line for value in values for line in scalars(value))
        return lines[values]

    return [
        Definition(name, key, job, gather(job, "before_script", "script"), gather(job, "tags"))
        for name, (key, job) in root.entries.items()
        if is_job_name(name) and isinstance(job, Table)
    ]


class JobCreator:
    def __init__(self, root: Table, project: Project, remarks: Remarks) -> None:
        self._remarks = remarks
        self._variables = VariableReader(remarks)
        self._scripts = CiScripts(project)
        self._top_level = self._variables.read(root.table("variables"))
        self._in_workflow = _conditional(root.table("workflow"))

    def create(self, definitions: list[Definition]) -> list[JobDescription]:
        _check_size(definitions, len(self._top_level))
        return [job for definition in definitions for job in self._jobs(definition)]

    def _jobs(self, definition: Definition) -> Iterator[JobDescription]:
        config, key = definition.config, definition.key
        table = config.table("variables")
        own = self._variables.read(table, "extends" in config.entries)
        shared = self._top_level
        if "inherit" in config.entries:
            shared = {n: v for n, v in shared.items() if _inherits(config, "variables", n)}
        keywords = {k: config.text(k) or "" for k in config.entries if k not in _DESCRIBED}
        for name, chosen in _instances(definition):
            variables = shared | own | chosen
            self._variables.expand(variables)
            inherited = shared.keys() - own.keys() - chosen.keys()
            in_workflow = [value for value in self._in_workflow if value.name in inherited]
            job = JobDescription(
                name=name,
                definition=definition.name,
                place=key,
                body=config.node,
                variables=variables,
                script=[line.text for line in definition.script],
                stage=config.text("stage"),
                needs=_needs(config),
                tags=[Value("tags", tag.text, tag) for tag in definition.tags],
                templates=(*table.parents, *config.parents) if table else config.parents,
                comment=_comment_above(key),
                keywords=keywords,
                inherited=inherited,
                conditional=_conditional(config) + in_workflow,
                partial=config.partial or bool((table and table.partial) or self._remarks.unread),
            )
            if "JOBMATRIX_TRAINER" not in variables:  # a generated script only passes them on
                self._scripts.describe(job, definition.script)
            yield job


def _comment_above(key: Node) -> str:
    """The comment on the line above a key. It avoids numbering the lines, which is slow."""
    lines = key.source.text[max(key.start - 400, 0) : key.start + 1].splitlines()
    above = lines[-2].strip() if len(lines) > 1 else ""
    return above if above.startswith("#") else ""


def _needs(config: Table) -> list[str]:
    """The names of the jobs that this one needs. A name that cannot be seen is empty."""
    needs = (n.get("job") if isinstance(n, Table) else n for n in flatten(config.get("needs")))
    return [text_of(need) if isinstance(need, Scalar) else "" for need in needs]


def _conditional(owner: Table | None) -> list[Value]:
    """The variables that `rules` set."""
    if owner is None or "rules" not in owner.entries:
        return []
    return [
        Value(name, text_of(value) if isinstance(value, Scalar) else "", key, key)
        for rule in flatten(owner.get("rules"))
        if isinstance(rule, Table) and (variables := rule.table("variables"))
        for name, (key, value) in variables.entries.items()
    ]


def parallel_count(config: Table) -> int:
    """How many jobs `parallel` asks for; 0 when it is absent or cannot be read."""
    if number := config.text("parallel"):
        return int(number) if number.isascii() and number.isdigit() and len(number) < 20 else 0
    return sum(
        prod(len(scalars(value)) for _, value in row.entries.values())
        for row in matrix_rows(config)
    )


def _check_size(definitions: list[Definition], top_level_variables: int) -> None:
    budget, jobs = Budget("the jobs' variables"), 0
    for definition in definitions:
        config = definition.config
        asked = parallel_count(config)
        instances = asked if 0 < asked <= MAX_PARALLEL else 1
        tables = filter(None, (config.table("variables"), *matrix_rows(config)[:1]))
        variables = top_level_variables + sum(len(table.entries) for table in tables)
        budget.spend(instances * variables, definition.key)
        if (jobs := jobs + instances) > MAX_JOBS:
            raise over_limit("the pipeline is", MAX_JOBS, "jobs", definition.key)


def matrix_rows(config: Table) -> list[Table]:
    parallel = config.table("parallel")
    rows = flatten(parallel.get("matrix")) if parallel else ()
    return [row for row in rows if isinstance(row, Table)]


def _instances(definition: Definition) -> Iterator[tuple[str, dict[str, Value]]]:
    name, count = definition.name, parallel_count(definition.config)
    if not 0 < count <= MAX_PARALLEL:
        yield name, {}
    elif rows := matrix_rows(definition.config):
        for row in rows:
            columns = []
            for variable, (key, value) in row.entries.items():
                options = scalars(value)
                swept = len(options) > 1
                columns.append([variable_of(variable, key, one, swept) for one in options])
            for chosen in product(*columns):
                label = ", ".join(variable.text for variable in chosen)
                yield f"{name}: [{label}]", dict(zip(row.entries, chosen, strict=True))
    else:
        yield from ((f"{name} {index}/{count}", {}) for index in range(1, count + 1))


def _inherits(config: Table, section: str, name: str) -> bool:
    inherit = config.table("inherit")
    choice = inherit.get(section) if inherit else None
    if isinstance(choice, Items):
        return any(text_of(item) == name for item in scalars(choice))
    return not isinstance(choice, Scalar) or text_of(choice) != "false"
