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
    """One word on one line, so that it is safe inside a YAML block or a comment too."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    if text.isprintable():
        return "'" + text.replace("'", "'\\''") + "'"
    escaped = (char if char.isprintable() and char not in "'\\" else _bytes(char) for char in text)
    return f"$'{''.join(escaped)}'"


def shell_expanding(text: str, *, required: bool = False) -> str:
    """One word in which $NAME, ${NAME} and $$ mean what they do in GitLab, and nothing runs."""

    def translate(found: re.Match[str]) -> str:
        if name := found[1] or found[2]:
            return f"${{{name}{':?' if required else ''}}}"
        char = found[3] or found[4]
        if not char.isprintable():
            return f"\"$'{_bytes(char)}'\""
        return f"\\{char}" if char in '"$\\`' else char

    return f'"{_REFERENCE.sub(translate, text)}"'


def exports(variables: Mapping[str, str]) -> str:
    plain = {k: shell_word(v) for k, v in variables.items() if not isinstance(v, Expanded)}
    # Each comes after those that it names, as in GitLab, however the spec orders them.
    expanded = {name: shell_expanding(variables[name]) for name in expansion_order(variables)}
    return "".join(f"export {name}={word}\n" for name, word in (plain | expanded).items())


def _bytes(char: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in char.encode("utf-8", "surrogatepass"))


def variable_of(job: Job, holds: str) -> str:
    setting = job.trainer.setting(holds)
    return setting.variable if setting else ""


def representatives(jobs: Sequence[Job]) -> Sequence[Job]:
    """One job for all that differ only in rate or variables, if `case` can tell the rest apart."""
    variables = _values(jobs, _telling_variables(jobs))
    kinds = {
        (values, (job.setup, job.steps, job.first_step, job.save_steps)): job
        for values, job in zip(variables, jobs, strict=True)
    }
    return list(kinds.values()) if len(dict(kinds.keys())) == len(kinds) else jobs


def filled(texts: Iterable[str]) -> Iterator[str]:
    """The texts, joined by spaces into lines of a readable length."""
    line = ""
    for text in texts:
        if line and len(line) + len(text) >= _LINE_COLUMNS:
            yield line
            line = ""
        line = f"{line} {text}" if line else text
    yield line


def _telling_variables(jobs: Sequence[Job]) -> list[str]:
    others = (s.variable for s in jobs[0].trainer.settings if not s.holds.startswith("lr"))
    swept = [name for name in _SWEPT if any(name in job.variables for job in jobs)]
    return ["NODE_TYPE", variable_of(jobs[0], "phase"), *swept, *others]


def _values(jobs: Sequence[Job], names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (tuple([job.variables.get(name, "") for name in names]) for job in jobs)
