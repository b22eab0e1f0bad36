"""The words that a job's trainer gets on its first attempt, as far as planning can know them."""

import re
import shlex
from collections.abc import Mapping
from string import Template

from matrix.core.job import Job
from matrix.plan.solver.solution import Solution
from matrix.run.launch.arguments import arguments
from matrix.text.expanded import Expanded

_PIECE = re.compile(
    r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\((?:[^()]|\([^()]*\))*\)|(?<!\S)#[^\n]*"""
    r"|\$(?:\w+|\{[^}]*\})",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(r'\\([$`"\\\n])|\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})', re.ASCII)


def first_command(solution: Solution, job: Job) -> list[str] | None:
    """Return the trainer's full command on its first attempt, or None for a launch.script.

    A variable that only the running job knows stays as `$NAME`.
    """
    spec = solution.spec_of(job)
    launch = spec.launch
    if not launch.command:
        return None
    setup = "\n".join(launch.setup)
    known = {
        name: text
        for name, text in job.variables.items()
        if not isinstance(text, Expanded) and not re.search(rf"\b{name}\+?=", setup)
    }
    known["JOBMATRIX_SAVED_STEP"] = str(job.first_step)
    added = arguments(spec, job)
    flags = (*added.flags, *(added.resume_flags if job.first_step else ()))
    typed = _words(launch.command, known) if isinstance(launch.command, str) else launch.command
    return [*typed, *(Template(word).safe_substitute(known) for word in flags)]


def _words(command: str, known: Mapping[str, str]) -> list[str]:
    """Split a shell line, with the known variables filled in as bash would."""

    def inside_quotes(found: re.Match[str]) -> str:
        return found[1].strip("\n") if found[1] else known.get(found[2] or found[3], found[0])

    def rewrite(found: re.Match[str]) -> str:
        piece = found[0]
        if piece[0] == "#" or piece == "\\\n":
            return ""
        if piece[0] == '"':
            return shlex.quote(_IN_DOUBLE_QUOTES.sub(inside_quotes, piece[1:-1]))
        if piece[0] != "$":
            return piece
        if (value := known.get(piece.strip("${}"))) is None:
            return shlex.quote(piece)
        return re.sub(r"\S+", lambda word: shlex.quote(word[0]), value)

    return shlex.split(_PIECE.sub(rewrite, command))
