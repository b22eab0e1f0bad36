"""A spec's `launch` and `slurm`, from how the imported jobs start."""

import re
import shlex
from collections.abc import Sequence
from itertools import accumulate

from ruamel.yaml.scalarstring import FoldedScalarString

from matrix.check.importer.draft import Data
from matrix.check.infer.job import InferredJob
from matrix.check.infer.size import tasks_are_ranks
from matrix.check.infer.vocabulary import plain_name
from matrix.check.readers.description import Value
from matrix.core.batch import FACTORS, RATES
from matrix.text.problem import Severity
from matrix.text.wording import some

_SBATCH = re.compile(r"sbatch\b[^\n;&|]* ([\w./-]+\.(?:sub|sbatch|slurm|sh))\s*")
_CONTINUES = re.compile(r"\bfirst_step=[1-9]")  # in a generated script
_ONLY_VARIABLES = re.compile(r"(?:[\w./:,=@+-]|\$\w+|\$\{\w+\})*")
_CHECKPOINT_FLAGS = ("output_dir", "out_dir", "save", "save_dir", "checkpoint_dir")
_SLURM_KEYS = {"--partition": "partition", "--account": "account", "--time": "time_limit"}
_SLURM_OPTIONS = ("--constraint", "--cpus-per-task", "--hint", "--mem", "--qos", "--reservation")
_LONG = {"-p": "--partition", "-A": "--account", "-t": "--time", "-C": "--constraint"}
_OTHER_LINES = "the scripts' other lines and options: see `launch.setup` and `slurm.options`"
_NO_LAUNCH = "the script: give the training command, or your sbatch script, under `launch`"


def import_launch(jobs: Sequence[InferredJob]) -> tuple[Data, dict[str, Severity]]:
    """The spec's keys, and what they leave out."""
    keys, left_out = _launch(jobs)
    scripts = {text for job in jobs if job.is_generated for text in job.description.script}
    if any(map(_CONTINUES.search, scripts)):
        left_out["`continues`: add it, and give each phase only its own steps"] = "warning"
    if any("JOBMATRIX_RESTARTS" in job.command.variables for job in jobs):
        left_out["`slurm.restarts`"] = "note"
    return keys, left_out


def _launch(jobs: Sequence[InferredJob]) -> tuple[Data, dict[str, Severity]]:
    if not jobs[0].command.is_ci:
        launch, left_out = _command(jobs)
        keys = {"launch": launch, "slurm": _slurm(jobs)}
        return {key: value for key, value in keys.items() if value}, left_out
    scripts = {tuple(job.description.script) for job in jobs}
    found = [len(lines) == 1 and _SBATCH.fullmatch(lines[0][:1000]) for lines in scripts]
    names = {match[1] if match else None for match in found}
    if len(names) == 1 and (name := names.pop()):
        options = "sbatch's options: give the partition and others under `slurm`"
        return {"launch": {"script": name}}, {options: "note"}
    return {}, {_NO_LAUNCH: "note"} if any(scripts) else {}


def _slurm(jobs: Sequence[InferredJob]) -> Data:
    """The options that say where to run, if all the jobs give them alike."""
    given = [_sbatch_options(job) for job in jobs]
    shared = {flag: text for flag, text in given[0] if all((flag, text) in o for o in given)}
    slurm: Data = {key: shared[flag] for flag, key in _SLURM_KEYS.items() if flag in shared}
    options = [f"{flag}={shared[flag]}" for flag in _SLURM_OPTIONS if flag in shared]
    return slurm | ({"options": options} if options else {})


def _sbatch_options(job: InferredJob) -> list[tuple[str, str]]:
    sbatch = job.command.scheduler
    flags = sbatch.flags if sbatch and sbatch.launcher == "sbatch" else {}
    return [(_LONG.get(f, f), value.text) for f, value in flags.items() if value.known]


def _command(jobs: Sequence[InferredJob]) -> tuple[Data, dict[str, Severity]]:
    """The command as it is written, with the job's variables in the place of its settings."""
    solved = {q for job in jobs for q, n in job.counts.items() if n > 1} | {*FACTORS, *RATES}
    commands = [_words(job, solved) for job in jobs]
    if not all(commands) or len({words[""] for words in commands}) > 1:
        return {}, {_NO_LAUNCH: "note"}
    variables = tuple(f'"${setting.variable}"' for setting in jobs[0].trainer.settings)
    kept, lost = [], []
    for flag in dict.fromkeys(flag for words in commands for flag in words):
        texts = {words.get(flag) for words in commands}
        # A flag for a solved value serves the jobs that left it at its default too.
        texts = {text for text in texts if text and text.endswith(variables)} or texts
        if len(texts) == 1 and (text := texts.pop()):
            kept.append(text)
        else:
            lost.append(flag)
    launch: Data = {"command": _folded(kept), "flags": False}
    if all(tasks_are_ranks(job.command) for job in jobs):
        launch["launcher"] = "srun"
    left_out: dict[str, Severity] = {_OTHER_LINES: "note"}
    if any("CHECKPOINT_DIR" in text for text in kept):
        left_out["the checkpoint folder: each run gets its own, as $CHECKPOINT_DIR"] = "note"
    if lost:
        left_out[f"the flags {some(lost)}, which differ among the jobs or are not known"] = (
            "warning"
        )
    if any(job.command.main and job.command.main.partial for job in jobs):
        left_out["the words of the command that are known only when it runs"] = "warning"
    return launch, left_out


def _folded(flags: Sequence[str]) -> FoldedScalarString:
    """A flag to a line. YAML reads each of these breaks as a space."""
    text: FoldedScalarString = FoldedScalarString(" ".join(flags))
    breaks = [end - 1 for end in accumulate(len(flag) + 1 for flag in flags[:-1])]
    text.fold_pos = breaks  # type: ignore[attr-defined]
    return text


def _words(job: InferredJob, solved: set[str]) -> dict[str, str | None]:
    """Each flag with its value, after the program under "". Empty unless flags give the batch."""
    command, main = job.command, job.command.main
    variables = {
        value.place: setting.variable
        for quantity, value in job.settings.items()
        if quantity in solved and (setting := job.trainer.setting(quantity)) and setting.variable
    }
    passed = {value.place for value in command.flags.values()}
    recipe = [value.place for q, value in job.settings.items() if q in FACTORS or q in RATES]
    if not (main and command.is_direct and passed.issuperset(recipe)):
        return {}
    # A word that is only an unknown variable may be several words or none.
    arguments = [word for word in main.arguments if word.known or "/" in word.text]
    program = [_quoted(main.program), *(_quoted(word.text, word.known) for word in arguments)]
    module = "" if main.program.endswith(".py") else "-m "
    words: dict[str, str | None] = {"": module + " ".join(filter(None, program))}
    saved = {v.text for flag, v in main.flags.items() if plain_name(flag) in _CHECKPOINT_FLAGS}
    for flag, value in main.flags.items():
        # Each run has a checkpoint directory of its own.
        is_saved = value.text and value.text in saved
        text = _flag_value(value, "CHECKPOINT_DIR" if is_saved else variables.get(value.place))
        words[flag] = (
            None if text is None else f"{flag}{'=' if value.joined else ' '}{text}".strip()
        )
    return words if all(program) else {}


def _flag_value(value: Value, variable: str | None) -> str | None:
    if variable:
        return f'"${variable}"'
    is_numbers = re.fullmatch(r"[\d_. ]*", value.text)
    return value.text if is_numbers else _quoted(value.text, value.known)


def _quoted(text: str, is_known: bool = False) -> str | None:
    """What is not known stays for the job's shell to fill in, if it is only variables."""
    if is_known or not re.search("[$`]", text):
        return shlex.quote(text)
    return f'"{text}"' if _ONLY_VARIABLES.fullmatch(text) else None
