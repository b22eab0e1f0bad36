"""Write users' text as shell words that stay text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from matrix.core.job import Job
from matrix.core.point import SPEC_KEYS, point_variable
from matrix.plan.solver.variables import expansion_order
from matrix.text.expanded import Expanded

_LINE_COLUMNS = 72
_SWEPT = tuple(map(point_variable, SPEC_KEYS))
_REFERENCE = re.compile(
    r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})|\$?(\$)|(.)", re.ASCII | re.DOTALL
)


def shell_word(text: str) -> str:
    """Quote text as one shell word on one line, which is also safe in a YAML block or comment."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    if text.isprintable():
        return "'" + text.replace("'", "'\\''") + "'"
    escaped = (
        char if char.isprintable() and char not in "'\\" else _hex_escapes(char) for char in text
    )
    return f"$'{''.join(escaped)}'"


def shell_expanding(text: str, *, required: bool = False) -> str:
    """Quote text as one word in which $NAME, ${NAME} and $$ work as in GitLab, and nothing runs."""

    def translate(found: re.Match[str]) -> str:
        if name := found[1] or found[2]:
            return f"${{{name}{':?' if required else ''}}}"
        char = found[3] or found[4]
        if not char.isprintable():
            return f"\"$'{_hex_escapes(char)}'\""
        return f"\\{char}" if char in '"$\\`' else char

    return f'"{_REFERENCE.sub(translate, text)}"'


def exports(variables: Mapping[str, str]) -> str:
    """Return an `export` line for each variable. Only `Expanded` values may refer to others."""
    plain = {k: shell_word(v) for k, v in variables.items() if not isinstance(v, Expanded)}
    # Each comes after those that it names, as in GitLab, however the spec orders them.
    expanded = {name: shell_expanding(variables[name]) for name in expansion_order(variables)}
    return "".join(f"export {name}={word}\n" for name, word in (plain | expanded).items())


def _hex_escapes(char: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in char.encode("utf-8", "surrogatepass"))


def variable_of(job: Job, quantity: str) -> str:
    """Return the name of the variable in which the job's trainer gets a quantity, if it has one."""
    setting = job.trainer.setting(quantity)
    return setting.variable if setting else ""


def representatives(jobs: Sequence[Job]) -> Sequence[Job]:
    """Pick one job from each group that differs only in learning rate or the user's variables.

    If the jobs' variables do not tell the groups apart, all the jobs are returned.
    """
    variables = _values(jobs, _distinguishing_variables(jobs))
    kinds = {
        (values, (job.setup, job.steps, job.first_step, job.save_steps)): job
        for values, job in zip(variables, jobs, strict=True)
    }
    distinct_values = {values for values, _ in kinds}
    return list(kinds.values()) if len(distinct_values) == len(kinds) else jobs


def wrapped_lines(texts: Iterable[str]) -> Iterator[str]:
    """Join the texts with spaces, into lines of a readable length."""
    line = ""
    for text in texts:
        if line and len(line) + len(text) >= _LINE_COLUMNS:
            yield line
            line = ""
        line = f"{line} {text}" if line else text
    yield line


def _distinguishing_variables(jobs: Sequence[Job]) -> list[str]:
    others = (s.variable for s in jobs[0].trainer.settings if not s.holds.startswith("lr"))
    swept = [name for name in _SWEPT if any(name in job.variables for job in jobs)]
    return ["NODE_TYPE", variable_of(jobs[0], "phase"), *swept, *others]


def _values(jobs: Sequence[Job], names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (tuple([job.variables.get(name, "") for name in names]) for job in jobs)
