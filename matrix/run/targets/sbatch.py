"""What a job asks of Slurm: as #SBATCH lines, or as the options in a pipeline's script."""

import re
from collections.abc import Iterable, Iterator, Sequence

from matrix.core.job import Job
from matrix.plan.spec.types import Spec
from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.backends.slurm import options_from_variables
from matrix.run.targets.own_shell import OwnScript, own_task_counts
from matrix.run.targets.shell import shell_word

_GPU_OPTIONS = {"gpus-per-node": "--gpus-per-node=", "gres": "--gres=gpu:"}
_TYPED_GRES = re.compile(r"--gres=gpu:([A-Za-z][\w.-]*:)\d+")
_SAVE_SIGNAL = "--signal=B:USR1@{save_s}"
_CPU_OR_SHARING_OPTION = re.compile("-[cs]|--(cpus-per-|exclusive|oversubscribe)")


def directives(spec: Spec, job: JobLaunch, script: OwnScript | None) -> list[str]:
    """Return the options of one job's #SBATCH lines, quoted for sbatch."""
    options = [
        f"--job-name={job.name}",
        *job_options(spec, job, script),
        *options_from_variables(job.variables),
        *(["--open-mode=append"] if job.plan.restarts else []),
    ]
    return [option if shell_word(option) == option else _quoted(option) for option in options]


def job_options(spec: Spec, job: JobLaunch, script: OwnScript | None) -> list[str]:
    """Return one job's options, apart from those that come from its name and its variables."""
    sized = _with_sizes(_sized_options(spec, job, script), job, job.solved.save_s)
    return [*_shared_options(spec, job), *sized]


def script_overrides(spec: Spec, job: Job, launcher: str, script: OwnScript) -> list[str]:
    """Return the options that override the #SBATCH lines of a user's script, except its size."""
    overrides_total = bool(spec.launch.launcher)
    tasks = [] if own_task_counts(spec, script) else _task_options(launcher, overrides_total)
    signal = [_SAVE_SIGNAL] if job.restarts else []
    return [*spec.slurm.options, *_with_sizes([*tasks, *signal], job, job.save_s)]


def _with_sizes(options: Iterable[str], job: Job | JobLaunch, save_s: int | None) -> list[str]:
    """Fill the job's sizes into options that `_sized_options` or `_task_options` gave."""
    sizes = {"nodes": job.nodes, "gpus_per_node": job.gpus_per_node}
    sizes |= {"gpus": job.nodes * job.gpus_per_node, "save_s": save_s or 0}
    return [option.format(**sizes) for option in options]


def pipeline_options(spec: Spec, jobs: Sequence[JobLaunch], script: OwnScript | None) -> list[str]:
    """Return the options that serve all of a pipeline's jobs, as shell words.

    They refer to each job's variables for its sizes.
    """
    nodes = jobs[0].plan.settings["nodes"]
    sizes = {"nodes": f'"${nodes}"', "gpus": f'"$(({nodes} * GPUS_PER_NODE))"'}
    sizes |= {"gpus_per_node": '"$GPUS_PER_NODE"', "save_s": '"$JOBMATRIX_SAVE_S"'}
    sized = (option.format(**sizes) for option in _sized_options(spec, jobs[0], script))
    return [*map(shell_word, _shared_options(spec, jobs[0])), *sized]


def _shared_options(spec: Spec, job: JobLaunch) -> list[str]:
    """Return the options that do not depend on a job's size: our defaults, then the user's."""
    options = spec.slurm.options
    # Unasked, Slurm would start a preempted job again, unseen and perhaps from its first step.
    requeue = "--requeue" if job.plan.restarts else "--no-requeue"
    defaults = [] if "--requeue" in options else [requeue]
    # Left to itself, Slurm gives a task one core, however many GPUs it feeds.
    fills_nodes = job.gpus_per_node == job.solved.gpus_per_node
    if job.plan.command and fills_nodes and not any(map(_CPU_OR_SHARING_OPTION.match, options)):
        defaults.append("--exclusive")
    # A whole node comes with all its CPUs, but with only the default memory.
    is_whole = job.plan.command and "--exclusive" in (*defaults, *options)
    if is_whole and not any(option.startswith("--mem") for option in options):
        defaults.append("--mem=0")
    return [*defaults, *options]


def _sized_options(spec: Spec, job: JobLaunch, script: OwnScript | None) -> Iterator[str]:
    """Yield the options that hold a size: {nodes}, {gpus_per_node}, {gpus} or {save_s}."""
    yield "--nodes={nodes}"
    if job.plan.reads_only or not own_task_counts(spec, script):
        overrides_total = bool(job.plan.script and spec.launch.launcher)
        yield from _task_options(job.plan.launcher, overrides_total)
    if job.gpus_per_node and (option := _GPU_OPTIONS.get(spec.slurm.gpu_request)):
        # Of two --gres the last counts, so it repeats the GPU's type from `slurm.options`.
        gpu_types = (
            found[1] for each in spec.slurm.options if (found := _TYPED_GRES.fullmatch(each))
        )
        gpu_type = next(gpu_types, "") if spec.slurm.gpu_request == "gres" else ""
        yield option + gpu_type + "{gpus_per_node}"
    if job.plan.restarts:
        yield _SAVE_SIGNAL


def _task_options(launcher: str, overrides_total: bool) -> list[str]:
    """Ask for a task a GPU or a task a node, and if need be override the script's own total."""
    per_node, total = ("{gpus_per_node}", "{gpus}") if launcher == "srun" else ("1", "{nodes}")
    options = [f"--ntasks-per-node={per_node}"]
    return [*options, f"--ntasks={total}"] if overrides_total else options


def _quoted(option: str) -> str:
    """Quote an option for a #SBATCH line, where sbatch reads quotes but expands nothing."""
    one_line = "".join(char if char.isprintable() else " " for char in option)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", one_line) + '"'
