"""Find what a `launch` says in vain, or says against the solved jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from matrix.check.launch.solved_flags import FlagCheck
from matrix.core.batch import FACTORS, RATES, factorise
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.core.point import SWEEP_VARIABLE, point_variable
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.variables import unset_values
from matrix.plan.spec.types import Spec
from matrix.run.targets import own_shell
from matrix.run.targets.deepspeed import check_config
from matrix.run.targets.flags import JobFlags
from matrix.run.targets.shell import representatives
from matrix.text.problem import InputError, Problem, Severity, input_error
from matrix.text.wording import listing
from matrix.trainers import behaviour_of
from matrix.trainers.options import option_name, read_options
from matrix.trainers.settings import same_value, setting_values, solved_value

if TYPE_CHECKING:
    from matrix.check.readers.description import Command
    from matrix.check.readers.shell.scripts import Evaluation

_NODE_COUNT_FLAGS = ("--nnodes", "--num-nodes", "--num-machines", "--hostfile", "--config-file")
_MOST_FOLLOWED = 64  # jobs to follow a shell for; each takes milliseconds
_SAID_BY_SLURM = ("nodes", "gpus_per_node", "phase")


def check_launch(solution: Solution) -> list[Problem]:
    """Return every launch problem of a solution: each cause once, for the first job it affects."""
    spec, launch = solution.spec, solution.spec.launch
    # In a sweep of rates, most jobs have the flags of another.
    kinds = [*representatives(solution.jobs), *{job.lr: job for job in solution}.values()]
    found: list[Problem] = []
    followed: list[tuple[Job, Evaluation]] = []
    if own_shell.has_shell(spec):
        sample = kinds[:: -(-len(kinds) // _MOST_FOLLOWED)]
        try:
            followed = [(job, own_shell.follow(spec, job)) for job in sample]
        except InputError as error:
            reason = error.problems[0].message
            found.append(_problem("note", f"{launch.script or 'launch'} is not checked: {reason}"))
    elif launch.script:
        found += _check_published_script(solution)
    if launch.command:
        found += _check_launcher(solution, followed[0][1].commands if followed else ())
        found += _check_environment(solution)
        found += _check_shared_checkpoints(solution)
        found += [problem for job in kinds for problem in FlagCheck(spec, job).problems()]
        found += check_config(solution.jobs, launch.deepspeed_config)
    found += _check_followed(spec, followed)
    found += _check_phases(solution)
    found += _check_swept_keys(solution, [evaluation for _, evaluation in followed])
    found += own_shell.check_ranks(solution)
    first: dict[str, Problem] = {}
    for problem in sorted(found, key=lambda problem: problem.severity != "error"):
        first.setdefault(problem.key or problem.message, problem)
    return [replace(p, location=p.location or launch.place) for p in first.values()]


def _problem(severity: Severity, message: str, hint: str = "", key: str = "") -> Problem:
    return Problem("launch", severity, message, hint=hint, key=key)


def _check_launcher(solution: Solution, commands: Sequence[Command]) -> Iterator[Problem]:
    """The generated script starts the ranks, unless the launcher is `single`."""
    spec, widest = solution.spec, max(solution, key=lambda job: (job.nodes, job.gpus))
    is_single = own_shell.launcher_of(spec, solution.jobs) == "single"
    # The last one is the command, after the setup lines. Its first allocation is the job's own.
    inner = [a for a in commands[-1].allocations[1:] if a.launcher] if commands else []
    for each in inner:
        if each.launcher == "srun" or not is_single:
            rest = "so it would multiply the processes and the batch"
            hint = "give only the script and its arguments, or use launch.script"
            if each.place and each.place.source.name == own_shell.FROM_SPEC:
                message = f"the command is a launcher, {rest}"
                raise input_error(message, spec.launch.place, hint=hint, rule="launch")
            yield _problem("warning", f"the command leads to {each.launcher}, {rest}", hint)
    if spec.launch.launcher != "single" or spec.trainer.launcher == "single":
        return
    typed = read_options(spec.launch.words, {})
    is_told = any(each.nodes for each in inner) or any(f in typed for f in _NODE_COUNT_FLAGS)
    if widest.nodes > 1 and not is_told:
        message = (
            f"launcher single starts one process a node, and the command is not told of "
            f"{widest.nodes} nodes, so each would train alone on a part of the batch"
        )
        hint = "give only the script and delete launch.launcher, unless it joins them itself"
        yield _problem("warning", message, hint)
    elif widest.gpus > 1 and not inner and widest.training.sharding != "dataparallel":
        message = f"launcher single starts one process a node, but the job has {widest.gpus} GPUs"
        yield _problem("note", message, "the script must start a rank for each itself")


def _check_environment(solution: Solution) -> Iterator[Problem]:
    trainer = solution.spec.trainer
    for name in ("MASTER_ADDR", *(["DEEPSPEED_CONFIG"] if trainer.config_flag else [])):
        if any(name in job.variables for job in solution):
            message = f"variables sets {name}, but the generated script replaces it"
            yield _problem("warning", message, "delete it")


def _check_followed(spec: Spec, followed: Sequence[tuple[Job, Evaluation]]) -> Iterator[Problem]:
    """The solved values that the user's shell overrides, ignores or only happens to have."""
    launch = spec.launch
    constants: dict[str, bool] = {}  # whether every job has the value that it needs all the same
    for job, found in followed:
        programs = [command for command in found.commands if command.program.endswith(".py")]
        for command in own_shell.training_commands(job, found.commands) or programs[-1:]:
            given = own_shell.given_settings(job, command)
            flags = {option_name(flag): value for flag, value in command.flags.items()}
            check = FlagCheck(spec, job, own_shell.known_options(flags | given))
            yield from check.problems()
            is_ours = launch.flags and command.place.source.name == own_shell.FROM_SPEC
            if not (found.unread or command.partial or is_ours):
                yield from check.left_out() if given else ()
                yield from _check_ignored(spec, job, command, found.used)
            for holds in (*FACTORS, *RATES, "steps", "seq_len") if launch.script else ():
                value = given.get(holds)
                if value and value.known and not (value.formula or value.name in job.variables):
                    agrees = same_value(value.text, solved_value(job, holds))
                    constants[holds] = agrees and constants.get(holds, True)
    if agreeing := [holds for holds, agrees in constants.items() if agrees]:
        message = f"{launch.script} hard-codes {listing(agreeing, 'and')}, whatever the spec says"
        saves_right = "CHECKPOINT_DIR" in followed[0][1].used
        yield _problem("note", message, "" if saves_right else spec.trainer.script_caveat)


def _check_ignored(
    spec: Spec, job: Job, command: Command, used: Collection[str]
) -> Iterator[Problem]:
    trainer, given = job.trainer, own_shell.given_settings(job, command)
    program = _program_text(spec, command.program)
    # A catalog trainer takes only flags and its config. A user's program may read its environment.
    if program is None and not (given and trainer.runtime != "pytorch"):
        return
    if spec.launch.command and (trainer.config_flag or trainer.recipe):
        return  # a generated file carries the values
    typed = {option_name(flag) for flag in command.flags}
    missed = {}
    for setting, value in setting_values(job).items():
        switches = read_options(setting.switches.get(solved_value(job, setting.holds), ()), {})
        stand_ins = {*map(option_name, setting.replaced_by + setting.unless), *switches}
        is_read = setting.variable in used or setting.variable in (program or "")
        is_needed = setting.flag or setting.key or switches or program is not None
        is_moot = setting.holds in _SAID_BY_SLURM or value == str(setting.default)
        if is_needed and not (is_read or is_moot or setting.holds in given or typed & stand_ins):
            missed[setting.holds] = f"${setting.variable} ({value})"
    # Any two of the global batch, the micro batch and the gradient steps give the third.
    held = [s.holds for s in trainer.settings if s.holds in FACTORS and s.holds not in missed]
    known = {"dp": job.dp, "gpus_per_node": job.gpus_per_node}
    if factorise({holds: job.split.quantity(holds) for holds in held}, known).split:
        missed = {holds: text for holds, text in missed.items() if holds not in FACTORS}
    if missed:
        subject = spec.launch.script or "the command"
        message = f"{subject} never passes {listing(missed.values(), 'or')} to {command.program}"
        hint = f"so {job.name} would not be the job that was solved"
        yield _problem("warning", message, hint, f"ignored {listing(missed)}")


def _program_text(spec: Spec, program: str) -> str | None:
    found = own_shell.find_file(spec, program) if program.endswith(".py") else None
    return found[1] if found else None


def _check_published_script(solution: Solution) -> Iterator[Problem]:
    """A launch.script that is not there is taken to be the trainer's own."""
    trainer = solution.spec.trainer
    constants, name = trainer.script_constants, f"{trainer.name}'s published script"
    agreeing: dict[str, None] = {}
    for job in solution if constants else ():
        if job.phase not in constants:
            message = f"{name} knows only phases {listing(constants, 'and')}, not {job.phase}"
            yield _problem("warning", message, "rename the phase, or use launch.command")
        for holds, value in constants.get(job.phase, {}).items():
            solved = solved_value(job, holds)
            if solved and not same_value(str(value), solved):
                message = f"{name} hard-codes {holds} {value} in phase {job.phase}, not {solved}"
                hint = "edit the script, or use launch.command"
                yield _problem("warning", message, hint, f"{job.phase} {holds}")
            elif solved and holds not in CHOICES:
                agreeing[holds] = None
    if agreeing:
        message = f"{name} hard-codes {listing(agreeing, 'and')}, whatever the spec says"
        yield _problem("note", message, trainer.script_caveat)


def _check_phases(solution: Solution) -> Iterator[Problem]:
    """What a trainer does with the checkpoint of the phase before."""
    trainer, by_name = solution.spec.trainer, {job.name: job for job in solution}
    for job in solution:
        if not (before := by_name.get(job.needs or "")):
            continue
        if not job.continues and _loads_checkpoint(solution.spec, job):
            message = (
                f"phase {job.phase} shares its checkpoints with phase {before.phase}, and "
                f"{trainer.name} counts on from step {before.last_step or 0:,} if it loads them"
            )
            message += ", so the job will stop at once" if job.restarts else ""
            hint = "set continues: true; or load only the weights, and save elsewhere"
            yield _problem("warning", message, hint, f"continues {job.phase}")


def _check_shared_checkpoints(solution: Solution) -> Iterator[Problem]:
    """Two runs that save in and load from one folder would resume each other."""
    words, first = solution.spec.launch.words, dict[str, Job]()
    for job in solution if any(word.startswith("--load") for word in words) else ():
        typed = read_options(words, job.variables)
        path = typed["--load"].value if "--load" in typed else "$"
        is_fixed = "$" not in path and "--save" in typed and typed["--save"].value == path
        if is_fixed and (other := first.setdefault(path, job)).run != job.run:
            message = f"{other.name} and {job.name} both save in and load from {path}"
            yield _problem("warning", message, 'write "$CHECKPOINT_DIR"', "shared checkpoints")
            return


def _loads_checkpoint(spec: Spec, job: Job) -> bool:
    """Whether the flag that would make it resume names the directory that its run shares."""
    words = [w for ws in JobFlags(spec, replace(job, restarts=1), {}).defaults.values() for w in ws]
    flags = [o.flag for o in read_options(words, {}).values() if "$CHECKPOINT_DIR" in o.value]
    typed = read_options(spec.launch.words, {})
    if not flags or job.trainer.counts_on or "--finetune" in typed:
        return False
    own = typed.get(option_name(flags[-1]))
    return "CHECKPOINT_DIR" in own.value if own else bool(job.restarts)


def _check_swept_keys(solution: Solution, followed: Sequence[Evaluation]) -> Iterator[Problem]:
    """A swept key that never reaches the trainer makes all its points train the same."""
    spec, launch, trainer = solution.spec, solution.spec.launch, solution.spec.trainer
    swept: dict[str, set[str]] = {}
    for job in solution:
        # A command's flags leave out some settings too. For a shell, _check_ignored tells.
        held = {k: solved_value(job, k) for k in job.point if trainer.setting(k) and launch.command}
        for key, value in (held | unset_values(job, solution.requests[job.name].model)).items():
            swept.setdefault(key, set()).add(value)
    if not swept:
        return
    programs = {*launch.words, *(c.program for found in followed for c in found.commands)}
    texts = [_program_text(spec, program) or "" for program in programs]
    text = " ".join([*launch.words, *texts, *(name for found in followed for name in found.used)])
    if SWEEP_VARIABLE in text or point_variable("variant") in text:
        return
    for key, values in swept.items():
        setting = trainer.setting(key)
        name = setting.variable if setting else point_variable(key)
        is_passed = launch.command and (launch.flags or setting) and _is_told(spec, key, values)
        if key != "variant" and len(values) > 1 and name not in text and not is_passed:
            message = f"{key} is swept, but nothing passes it to {trainer.name}"
            # A program that is not here may read a setting's variable, as a script may any.
            is_seen = any(texts) if setting else launch.command or followed
            hint = f"use ${name}, or every point trains the same"
            yield _problem("warning" if is_seen else "note", message, hint)


def _is_told(spec: Spec, key: str, values: set[str]) -> bool:
    """Whether the generated flags or config tell these values of the key apart."""
    trainer = spec.trainer
    if key == "model":
        return trainer.behaviour == "megatron" or bool(trainer.custom.model_switches)
    conditions = (*trainer.choice_flags, *trainer.custom.switches, *trainer.custom.default_switches)
    terms = {term for condition in conditions for term in condition.split()}
    terms |= behaviour_of(trainer).TOLD_BY_FLAGS
    for setting in trainer.settings_and_facts:
        if setting.holds == key:
            terms |= {key} if setting.flag or setting.key or trainer.recipe else {*setting.switches}
    by_config = key == "optimizer" and trainer.config_flag
    return bool(by_config or key in terms or len(values - terms) < 2)
