"""A spec's `slurm` and `launch.container`, from the options that the jobs give their launchers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from matrix.check.importer.draft import Data
from matrix.check.importer.jobs import left_out
from matrix.check.importer.script import locate
from matrix.check.infer.job import InferredJob
from matrix.check.infer.peers import group_by
from matrix.check.readers.description import Allocation, Value
from matrix.check.readers.shell import launchers
from matrix.check.readers.shell.text import MAYBE, shown
from matrix.check.readers.shell.tracing import Trace
from matrix.plan.spec.cluster import RESERVED_OPTIONS
from matrix.text.numbers import parse_minutes
from matrix.text.problem import Problem

_KEYS = {"--partition": "partition", "--account": "account", "--time": "time_limit"}
_LONG = {
    "-p": "--partition",
    "-A": "--account",
    "-t": "--time",
    "-C": "--constraint",
    "-c": "--cpus-per-task",
    "-q": "--qos",
    "-x": "--exclude",
    "-w": "--nodelist",
    "-J": "--job-name",
    "-o": "--output",
    "-e": "--error",
}
# The runner works these out for each job, or does what they ask for anyway.
_DONE_BY_THE_RUNNER = frozenset(
    """
    -N --nodes -n --ntasks --ntasks-per-node --tasks-per-node -G --gpus --gpus-per-node --job-name
    --gpus-per-task --jobid --parsable -W --wait --wrap -K --kill-on-bad-exit -l --label -u
    -lu -ul --unbuffered -m --module --no-python --standalone --nnodes --nproc-per-node --node-rank
    --master-addr --master-port --rdzv-backend --rdzv-endpoint --rdzv-id --use-env
    """.split()  # noqa: SIM905 - a list would take a line a word
)
_CONTAINER = ("--container-image", "--container-mounts")
_HARMLESS_WRAPPERS = ("env", "exec", "time", "nohup", "command")
_GPU_TYPE = re.compile(r"(?:gpu:)?([A-Za-z][\w.-]*:\d+)")
_ONLY_VARIABLES = re.compile(r"(?:[^$`]|\$\w+|\$\{\w+\})*")


def import_slurm(jobs: Sequence[InferredJob]) -> tuple[Data, list[Problem]]:
    """The `slurm` section, with the sbatch options that all jobs give alike."""
    problems = []
    given = [(job, flag, value) for job in jobs for flag, value in _sbatch_options(job)]
    slurm: Data = {}
    options: list[str] = []
    for flag, uses in group_by(given, lambda use: use[1]).items():
        texts = {value.text for _, _, value in uses}
        is_shared, text = len(uses) == len(jobs) and len(texts) == 1, uses[0][2].text
        reason = next((hint for flags, hint in RESERVED_OPTIONS.items() if flag in flags), "")
        if flag in ("--output", "--error"):
            reason = "each job's log goes to its submission's directory"
        elif flag == "--time" and len(uses) == len(jobs) and (longest := _longest(texts)):
            slurm["time_limit"], reason = longest, f"every job gets the longest, {longest}"
            uses = [use for use in uses if use[2].text != longest]
        elif not all(value.known for _, _, value in uses):
            reason = "its value is not known; add it under `slurm`"
        elif not is_shared:
            reason = "it differs among the jobs, and `slurm` is the same for all"
        elif flag in _KEYS and flag != "--time":
            slurm[_KEYS[flag]], uses = text, []
        elif not reason:
            options.append(f"{flag}={text}" if text and flag[1] == "-" else flag + text)
            uses = []
        problems += [left_out(f"sbatch's {flag}", value.location, reason) for _, _, value in uses]
    if any(_asks_by_gres(job) for job in jobs) or any("--gres=gpu:" in each for each in options):
        slurm["gpu_request"] = "gres"
    return slurm | ({"options": options} if options else {}), problems


def _sbatch_options(job: InferredJob) -> Iterator[tuple[str, Value]]:
    """The sbatch options that the spec does not solve, by long name. A GPU type becomes --gres."""
    sbatch = job.command.scheduler
    if not (sbatch and sbatch.launcher == "sbatch"):
        return
    for flag, value in sbatch.flags.items():
        flag = _LONG.get(flag, flag)
        is_typed = _GPU_TYPE.fullmatch(value.text) and not re.fullmatch(r"gpu:\d+", value.text)
        if flag in ("--gres", "--gpus-per-node") and is_typed:
            yield "--gres", value._replace(text=f"gpu:{value.text.removeprefix('gpu:')}")
        elif flag == "--time" and (minutes := re.fullmatch(r"(\d+)(?::00)?", value.text)):
            yield flag, value._replace(text=f"{minutes[1]}m")  # as Slurm reads `30` and `30:00`
        elif not _is_done_by_the_runner(flag, value):
            yield flag, value


def _is_done_by_the_runner(flag: str, value: Value) -> bool:
    is_gpu_count = flag == "--gres" and re.fullmatch(r"gpu:[^:,]+", value.text)
    passes_all = flag == "--export" and value.text.startswith("ALL")
    return bool(flag in _DONE_BY_THE_RUNNER or is_gpu_count or passes_all)


def _asks_by_gres(job: InferredJob) -> bool:
    gres = job.command.scheduler.flags.get("--gres") if job.command.scheduler else None
    return gres is not None and "gpu" in gres.text


def _longest(times: set[str]) -> str | None:
    try:
        return max(sorted(times), key=parse_minutes)
    except ValueError:
        return None


def container_of(job: InferredJob, trace: Trace) -> Data:
    """The image and mounts that srun or sbatch is given for pyxis, or a pipeline's image."""
    flags = {name: v for each in trace.command.allocations for name, v in each.flags.items()}
    image, mounts = (flags.get(flag) for flag in _CONTAINER)
    if not (image and _is_writable(image)):
        own = job.description.keywords.get("image")
        return {"image": own} if own else {}
    has_mounts = mounts and _is_writable(mounts)
    return {"image": image.text} | (
        {"mounts": mounts.text.split(",")} if mounts and has_mounts else {}
    )


def _is_writable(value: Value) -> bool:
    return bool(value.text and _ONLY_VARIABLES.fullmatch(value.text))


def launcher_leftovers(job: InferredJob, trace: Trace) -> Iterator[Problem]:
    """Report the launchers, wrappers and options that the runner would not repeat."""
    allocations = trace.command.allocations
    sbatch = {
        name: v.text for a in allocations if a.launcher == "sbatch" for name, v in a.flags.items()
    }
    for each in allocations:
        if each.launcher in ("srun", "torchrun"):
            yield from _options_left_out(job, each, sbatch)
        elif each.launcher not in ("sbatch", "salloc", ""):
            hint = "jobs are submitted to Slurm and started by torchrun; see `launch.script`"
            yield left_out(f"{each.launcher} and its options", locate(job, each.place), hint)
    before = ""
    for word in trace.launch_words:
        name = PurePosixPath(shown(word)).name
        is_value = before.startswith("-") and "=" not in before
        if name in launchers.WRAPPERS and name not in _HARMLESS_WRAPPERS and not is_value:
            hint = "see `launch.container` and `launch.script`"
            yield left_out(f"{name} and its options", locate(job, word[0].place), hint)
        elif all(piece.doubt >= MAYBE for piece in word) and not is_value:
            what = f"{shown(word)}, which stands before the program"
            yield left_out(what, locate(job, word[0].place), "it is known only when the job runs")
        before = shown(word)


def _options_left_out(
    job: InferredJob, allocation: Allocation, sbatch: dict[str, str]
) -> Iterator[Problem]:
    for flag, value in allocation.flags.items():
        is_carried = flag in _CONTAINER and _is_writable(value)
        is_inherited = sbatch.get(flag) == value.text
        if not (is_carried or is_inherited or _is_done_by_the_runner(flag, value)):
            variable = f"PET_{flag.lstrip('-').replace('-', '_').upper()}"
            hint = f"torchrun also takes it from the variable {variable}"
            if allocation.launcher == "srun":
                hint = "srun takes most options from variables too, such as SLURM_CPU_BIND"
            yield left_out(f"{allocation.launcher}'s {flag}", locate(job, value.place), hint)
