"""The flags that tell a trainer its job's settings, and the shell that passes them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from matrix.core.job import Job
from matrix.plan.solver.context import trainer_context
from matrix.plan.spec.types import Expanded, Spec
from matrix.run.targets.shell import case_lines, filled, shell_word
from matrix.text.resources import TEMPLATES
from matrix.trainers.behaviour import Words
from matrix.trainers.flags import TrainerFlags
from matrix.trainers.options import Option
from matrix.trainers.torchtitan import recipe_values


class JobFlags(TrainerFlags):
    """The flags of a spec's job. The user's are those of its command, unless others are given."""

    def __init__(self, spec: Spec, job: Job, typed: Mapping[str, Option] | None = None) -> None:
        super().__init__(trainer_context(spec, job, typed))


def _pair(name: str, value: str) -> Words:
    return (type(value)(f"{name}={value}"),) if value else ()


def flag_lines(spec: Spec, jobs: Sequence[Job]) -> str:
    """Shell lines that add each job's flags to the array `training_command`."""
    flags = [JobFlags(spec, job) for job in jobs]
    lines = _array_lines("training_command", jobs, [own.added() for own in flags])
    return f"{_recipe_lines(flags)}\n{lines}" if jobs[0].trainer.recipe else lines


def _recipe_lines(flags: Sequence[JobFlags]) -> str:
    """Shell lines that write the module through which torchtitan 0.4 gets the solved values."""
    jobs = [own.job for own in flags]
    solved = [
        {name: _pair(name, value) for name, value in recipe_values(own.context).items()}
        for own in flags
    ]
    lines = (
        "solved=()",
        _array_lines("solved", jobs, solved),
        "recipe_dir=$JOBMATRIX_DIR/logs/recipe.$SLURM_JOB_ID",
        'export JOBMATRIX_SOLVED="${solved[*]}" PYTHONPATH=$recipe_dir${PYTHONPATH:+:$PYTHONPATH}',
        'mkdir -p "$recipe_dir"',
        "cat >\"$recipe_dir/jobmatrix_recipe.py\" <<'PYTHON'",
        (TEMPLATES / "jobmatrix_recipe.py").read_text(encoding="utf-8") + "PYTHON",
    )
    return "\n".join(lines)


def _array_lines(array: str, jobs: Sequence[Job], words: Sequence[Mapping[str, Words]]) -> str:
    def append(texts: Mapping[str, str]) -> Iterator[str]:
        resuming = [text for key, text in texts.items() if "saved" in key.split()]
        plain = (text for text in texts.values() if text not in resuming)
        yield from (f"{array}+=({line})" for line in filled(plain) if line)
        yield from (f"((JOBMATRIX_SAVED_STEP == 0)) || {array}+=({text})" for text in resuming)

    keys = dict.fromkeys(key for own in words for key in own)
    columns = {key: [" ".join(map(_quoted, own.get(key, ()))) for own in words] for key in keys}
    return case_lines(jobs, columns, append)


def _quoted(word: str) -> str:
    if not isinstance(word, Expanded):
        return shell_word(word)
    parts = filter(None, re.split(r"(\$\w+)", word))
    return "".join(f'"{part}"' if part[0] == "$" else shell_word(part) for part in parts)
