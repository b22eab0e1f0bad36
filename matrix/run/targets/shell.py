"""Write shell: users' text as words that stay text, and what differs between jobs as `case`s."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from matrix.core.job import Job
from matrix.core.point import SPEC_KEYS, point_variable

# A thing that the script needs: its shell text in each job, empty where the job has none.
Column = Sequence[str]
Statement = Callable[[Mapping[str, str]], Iterable[str]]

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


def case_lines(jobs: Sequence[Job], columns: Mapping[str, Column], statement: Statement) -> str:
    """`statement` turns some of the columns' texts, by key, into the lines that apply them."""
    cases: dict[tuple[str, ...], dict[str, dict[str, str]]] = {}
    for key, column in columns.items():
        selector = _selector(jobs, key, column)
        for values, text in zip(_values(jobs, selector), column, strict=True):
            if text:
                cases.setdefault(selector, {}).setdefault("/".join(values), {})[key] = text
    lines = list(statement(cases.pop(())[""])) if () in cases else []
    for selector, arms in cases.items():
        lines.append(f"case {'/'.join(f'${name}' for name in selector)} in")
        for pattern, texts in arms.items():
            body = "\n    ".join(statement(texts))
            word = "'esac'" if pattern == "esac" else shell_word(pattern)
            lines.append(f"  {word}) {body} ;;")
        lines.append("esac")
    return "\n".join(lines)


def filled(texts: Iterable[str]) -> Iterator[str]:
    """The texts, joined by spaces into lines of a readable length."""
    line = ""
    for text in texts:
        if line and len(line) + len(text) >= _LINE_COLUMNS:
            yield line
            line = ""
        line = f"{line} {text}" if line else text
    yield line


def _selector(jobs: Sequence[Job], key: str, column: Column) -> tuple[str, ...]:
    """Few variables that tell which text a job needs. The setting's own is the likeliest."""
    if len(set(column)) == 1:
        return ()
    # By preference. JOBMATRIX_RUN completes a set that tells any two jobs apart.
    names = (variable_of(jobs[0], key), *_telling_variables(jobs), "JOBMATRIX_RUN")
    kept = tuple(filter(None, dict.fromkeys(names)))
    for name in reversed(kept):
        fewer = tuple(other for other in kept if other != name)
        seen: dict[tuple[str, ...], str] = {}
        pairs = zip(_values(jobs, fewer), column, strict=True)
        if all(seen.setdefault(values, text) == text for values, text in pairs):
            kept = fewer
    return kept


def _telling_variables(jobs: Sequence[Job]) -> list[str]:
    others = (s.variable for s in jobs[0].trainer.settings if not s.holds.startswith("lr"))
    swept = [name for name in _SWEPT if any(name in job.variables for job in jobs)]
    return ["NODE_TYPE", variable_of(jobs[0], "phase"), *swept, *others]


def _values(jobs: Sequence[Job], names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (tuple([job.variables.get(name, "") for name in names]) for job in jobs)
