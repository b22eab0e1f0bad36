"""A Slurm job's options and its templates' context, for one job or all that share a script."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from matrix.core.job import Job
from matrix.core.point import SWEEP_VARIABLE
from matrix.plan.measurements.key import JOB_LINE_PREFIX, job_line_constants
from matrix.plan.spec.types import Expanded, Spec
from matrix.run.targets.deepspeed import config_lines
from matrix.run.targets.flags import flag_lines
from matrix.run.targets.own_shell import OwnScript, launcher_of, own_task_counts
from matrix.run.targets.shell import (
    Statement,
    case_lines,
    filled,
    representatives,
    shell_expanding,
    shell_word,
    variable_of,
)
from matrix.text.problem import Location, input_error
from matrix.text.wording import slug
from matrix.trainers import behaviour_of

_GPU_OPTIONS = {"gpus-per-node": "--gpus-per-node=", "gres": "--gres=gpu:"}
_SPEAKS_OF_CPUS = re.compile("-[cs]|--(cpus-per-|exclusive|oversubscribe)")
_MODULE_FLAG = re.compile(r"""^ *["']?-m["']?\s+""", re.MULTILINE)
_EXPORT = re.compile(r"\bexport\s+([A-Za-z_]\w*)=(\S*)", re.ASCII)
_SET_BY_SCRIPT = (
    *("CHECKPOINT_DIR", "JOBMATRIX_DIR", "JOBMATRIX_SAVED_STEP", "PYTHONUNBUFFERED"),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)


def shared_options(spec: Spec) -> list[str]:
    """The sbatch options that all its jobs have: the usual ones, then the user's."""
    options = spec.slurm.options
    # Unasked, Slurm would start a preempted job again, unseen and perhaps from its first step.
    requeue = "--requeue" if spec.policy.restarts else "--no-requeue"
    usual = [] if "--requeue" in options else [requeue]
    # Left to itself, Slurm gives a task one core, however many GPUs it feeds.
    if spec.launch.command and not any(map(_SPEAKS_OF_CPUS.match, options)):
        usual.append("--exclusive")
    return [*usual, *options]


def solved_options(spec: Spec, jobs: Sequence[Job], script: OwnScript | None) -> Iterator[str]:
    """The others, to be formatted with `nodes`, `gpus_per_node`, `gpus` and `save_s`."""
    yield "--nodes={nodes}"
    if not own_task_counts(spec, script):
        one_a_gpu = launcher_of(spec, jobs, script) == "srun"
        yield "--ntasks-per-node={gpus_per_node}" if one_a_gpu else "--ntasks-per-node=1"
        if spec.launch.script and spec.launch.launcher:  # over any total that the script has
            yield "--ntasks={gpus}" if one_a_gpu else "--ntasks={nodes}"
    if option := _GPU_OPTIONS.get(spec.slurm.gpu_request):
        yield option + "{gpus_per_node}"
    if jobs[0].restarts:
        yield "--signal=B:USR1@{save_s}"


def script_context(spec: Spec, jobs: Sequence[Job]) -> dict[str, object]:
    launch, root = spec.launch, re.sub("^~", "$HOME", spec.policy.checkpoint_root).rstrip("/")
    own_checkpoint_dir = any("CHECKPOINT_DIR" in job.variables for job in jobs)
    branches = any("JOBMATRIX_PARENT_RUN" in job.variables for job in jobs)
    return {
        "name": slug(spec.name),
        "launch": asdict(launch),
        "slurm": asdict(spec.slurm),
        # Each submission of the spec gets a directory under it.
        "root": shell_expanding(f"{root}/{slug(spec.name)}", required=True),
        "nodes": f"${variable_of(jobs[0], 'nodes')}",
        "identity_prefix": JOB_LINE_PREFIX,
        "identity": _identity_lines(representatives(jobs)),
        "own_checkpoint_dir": own_checkpoint_dir,
        "branches": branches and not own_checkpoint_dir,
        # A name must not pass for an option.
        "own_script": launch.script and ("./" * launch.script.startswith("-") + launch.script),
        "train": _train(spec, jobs) if launch.command else None,
        "restarts": any(job.restarts for job in jobs),
        "progress": _progress(spec, jobs),
    }


def check_restarts_kept(jobs: Sequence[Job], texts: Iterable[str], templates: Path | None) -> None:
    """Slurm is told to signal and requeue such jobs, so their script must be ready for it."""
    if templates and jobs[0].restarts and not all("scontrol requeue" in text for text in texts):
        message = "these templates leave out the shell that restarts a job"
        hint = 'extend the built-in ones, or define train() and include "supervise.bash.j2"'
        raise input_error(message, Location(str(templates)), hint=hint, rule="template")


def _progress(spec: Spec, jobs: Sequence[Job]) -> dict[str, str] | None:
    """How to tell whether a job has finished. None where nothing would follow from knowing."""
    is_used = any(job.restarts or job.continues or job.trainer.saves_last_step for job in jobs)
    command = spec.launch.progress or (is_used and behaviour_of(spec.trainer).progress)
    if not (command and any(job.steps for job in jobs)):
        return None
    facts = [_progress_facts(spec, job) for job in jobs]
    lines = _pair_lines(jobs, facts, lambda pairs: [" ".join(pairs.values())])
    return {"command": command.strip(), "facts": lines}


def _progress_facts(spec: Spec, job: Job) -> dict[str, object]:
    # From the trainer's own variable where that holds it, as someone may change it in GitLab.
    steps = variable_of(job, "steps")
    last_step = f"${steps}" if job.variables.get(steps) == str(job.last_step) else job.last_step
    facts = {
        "first_step": job.first_step if job.restarts or job.continues else 0,
        "last_step": last_step or 0,
    }
    # Such a phase finds the checkpoints of the one before, which are not its own.
    is_later = job.phase != spec.phases[0].name and not job.continues
    if job.restarts:
        new_phase = slug(job.phase) if is_later and not job.first_step else "''"
        return facts | {"new_phase": new_phase, "save_signal": job.trainer.save_signal}
    inherits = is_later or "CHECKPOINT_DIR" in job.variables
    return facts | {"inherits": int(inherits), "saves_last_step": int(job.trainer.saves_last_step)}


def _pair_lines(
    jobs: Sequence[Job], facts: Sequence[Mapping[str, object]], write: Statement
) -> str:
    """Shell lines that give each job its own facts, as `key=value` words."""
    columns = {
        key: [f"{key}={own[key]}" if key in own else "" for own in facts]
        for key in dict.fromkeys(key for own in facts for key in own)
    }
    return case_lines(jobs, columns, write)


def _identity_lines(jobs: Sequence[Job]) -> str:
    """Shell lines that finish `job_line`."""
    variables = {setting.variable: setting.variable for setting in jobs[0].trainer.settings}
    variables["sweep"] = SWEEP_VARIABLE
    used = {key: f"${v}" for key, v in variables.items() if any(v in job.variables for job in jobs)}
    facts = [{**job_line_constants(job), **used} for job in jobs]
    return _pair_lines(
        jobs, facts, lambda pairs: [f'job_line+=" {line}"' for line in filled(pairs.values())]
    )


def _train(spec: Spec, jobs: Sequence[Job]) -> dict[str, object]:
    launch, trainer = spec.launch, spec.trainer
    launcher = launcher_of(spec, jobs)
    typed = launch.command
    command = typed.strip() if isinstance(typed, str) else " ".join(map(shell_word, launch.words))
    first = launch.words[0]
    torchrun_mode = "" if first.endswith(".py") else "--no_python "
    if launcher != "torchrun" and (first == "-m" or first.endswith(".py")):
        command = f"python3 {command}"
    elif first == "-m":
        command, torchrun_mode = _MODULE_FLAG.sub("", command, count=1), "--module "
    flags = [flag_lines(spec, representatives(jobs))] if launch.flags else []
    if trainer.config_flag and launch.flags:
        flags.append(f'training_command+=({shell_word(trainer.config_flag)} "$DEEPSPEED_CONFIG")')
    return {
        "launcher": launcher,
        "torchrun_mode": torchrun_mode,
        "command": command,
        "flags": "\n".join(filter(None, flags)),
        "environment": dict(trainer.environment),
        "deepspeed_config": trainer.config_flag and config_lines(jobs, launch.deepspeed_config),
        "srun_options": _container_options(spec, jobs),
    }


def _container_options(spec: Spec, jobs: Sequence[Job]) -> list[str]:
    """For pyxis. The checkout and the checkpoints keep their paths inside the container."""
    launch, trainer = spec.launch, spec.trainer
    if not launch.image:
        return []
    values = {name: text for job in jobs for name, text in job.variables.items()}
    kept = ["$PWD", "$JOBMATRIX_DIR", *(["$CHECKPOINT_DIR"] if "CHECKPOINT_DIR" in values else [])]
    mounts = ",".join([*(f"{path}:{path}" for path in kept), *launch.mounts])
    # An image's own variables win over the job's, unless pyxis is given their names.
    values |= {name: Expanded(text) for name, text in _EXPORT.findall("\n".join(launch.setup))}
    # One that extends the host's value, as PATH does, would hide the image's programs.
    names = [k for k, v in values.items() if not (isinstance(v, Expanded) and k in v.names)]
    names += trainer.environment
    names += ["DEEPSPEED_CONFIG"] if trainer.config_flag else []
    names += ["PYTHONPATH"] if trainer.recipe and launch.flags else []
    return [
        f"--container-image={shell_expanding(launch.image, required=True)}",
        '--container-workdir="$PWD"',
        f"--container-mounts={shell_expanding(mounts, required=True)}",
        f'--container-env="{",".join(dict.fromkeys([*names, *_SET_BY_SCRIPT]))}"',
    ]
