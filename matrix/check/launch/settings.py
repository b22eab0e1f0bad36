"""Check that the solved and the swept settings reach the trainer through the user's shell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from matrix.check.infer.invocation import Invocation
from matrix.check.launch.from_job import FollowedJob, as_doubt
from matrix.check.launch.solved_flags import FlagCheck
from matrix.check.readers.description import Command
from matrix.core.batch import FACTORS, RATES, factorise
from matrix.core.layout import CHOICES, REPLICA_AXES
from matrix.core.point import SWEEP_VARIABLE, point_variable
from matrix.plan.solver.context import job_flags
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.variables import unset_values
from matrix.plan.spec.types import Spec
from matrix.run.targets import own_shell
from matrix.text.problem import Problem, Severity
from matrix.text.wording import listing
from matrix.trainers import behaviour_of
from matrix.trainers.options import option_name, read_options
from matrix.trainers.settings import same_value, setting_values, solved_value

_SAID_BY_SLURM = ("nodes", "gpus_per_node", "phase")
# Without one of these the job trains something else. The others may have another way to it.
_DECISIVE = {*FACTORS, *RATES, *REPLICA_AXES}


def _problem(severity: Severity, message: str, hint: str = "", key: str = "") -> Problem:
    return Problem("launch", severity, message, hint=hint, key=key)


def check_replaced_variables(solution: Solution) -> Iterator[Problem]:
    """Warn of a variable of the spec that the runner sets anew."""
    trainer = solution.spec.trainer
    for name in ("MASTER_ADDR", *(["DEEPSPEED_CONFIG"] if trainer.config_flag else [])):
        if any(name in job.variables for job in solution):
            message = f"variables sets {name}, but the generated script replaces it"
            yield _problem("warning", message, "delete it")


def check_received(launch: FollowedJob, invocation: Invocation) -> Iterator[Problem]:
    """Report the solved values that the user's shell overrides or drops."""
    spec, job, command = launch.spec, launch.job, invocation.main
    given = own_shell.given_settings(job, command) if command else {}
    if not (command and (given or command.program.endswith(".py"))):
        return
    flags = {option_name(flag): value for flag, value in command.flags.items()}
    check = FlagCheck(spec, job, own_shell.known_options(flags | given))
    # What follows on the command line, or a script that is not here, may still correct a value.
    yield from map(as_doubt, check.problems()) if command.partial else check.problems()
    is_ours = spec.launch.flags and command.place.source.name == own_shell.FROM_SPEC
    if launch.is_read_whole and not (command.partial or is_ours):
        yield from check.left_out() if given else ()
        for problem in _check_dropped(launch, command):
            yield replace(problem, location=command.place.location)


def check_constants(launches: Sequence[FollowedJob]) -> Iterator[Problem]:
    """Note the values that a launch.script hard-codes, and that happen to be the solved ones."""
    agrees: dict[str, bool] = {}  # in every job
    for launch in launches:
        job = launch.job
        if not launch.spec.launch.script:
            return
        for command in (invocation.main for invocation in launch.invocations if invocation.main):
            given = own_shell.given_settings(job, command)
            for holds in (*FACTORS, *RATES, "steps", "seq_len"):
                value = given.get(holds)
                if value and value.known and not (value.formula or value.name in job.variables):
                    is_solved = same_value(value.text, solved_value(job, holds))
                    agrees[holds] = is_solved and agrees.get(holds, True)
    if agreeing := [holds for holds in agrees if agrees[holds]]:
        spec, used = launches[0].spec, launches[0].used
        constants = listing(agreeing, "and")
        message = f"{spec.launch.script} hard-codes {constants}, whatever the spec says"
        hint = "" if "CHECKPOINT_DIR" in used else spec.trainer.script_caveat
        yield _problem("note", message, hint)


def _check_dropped(launch: FollowedJob, command: Command) -> Iterator[Problem]:
    """Report the solved settings that reach the program neither as a flag nor as a variable."""
    spec, job = launch.spec, launch.job
    trainer, given = job.trainer, own_shell.given_settings(job, command)
    program = _program_text(spec, command.program)
    # A catalog trainer takes only flags and its config. A user's program may read its environment.
    if program is None and not (given and trainer.runtime != "pytorch"):
        return
    if spec.launch.command and (trainer.config_flag or trainer.recipe):
        return  # a generated file carries the values
    user_flags = {option_name(flag) for flag in command.flags}
    missed = {}
    for setting, value in setting_values(job).items():
        switches = read_options(setting.switches.get(solved_value(job, setting.holds), ()), {})
        stand_ins = {*map(option_name, setting.replaced_by + setting.unless), *switches}
        is_read = setting.variable in launch.used or setting.variable in (program or "")
        is_needed = setting.flag or setting.key or switches or program is not None
        is_moot = setting.holds in _SAID_BY_SLURM or value == str(setting.default)
        if is_needed and not (
            is_read or is_moot or setting.holds in given or user_flags & stand_ins
        ):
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
        # A program that is given no setting at all may import a module that reads the variables.
        is_certain = given and not _DECISIVE.isdisjoint(missed)
        yield _problem("error" if is_certain else "warning", message, hint, f"dropped {[*missed]}")


def _program_text(spec: Spec, program: str) -> str | None:
    found = own_shell.find_file(spec, program) if program.endswith(".py") else None
    return found[1] if found else None


def check_published_script(solution: Solution) -> Iterator[Problem]:
    """Check a launch.script that is not there, by guessing that it is the trainer's own."""
    trainer = solution.spec.trainer
    constants, name = trainer.script_constants, f"{trainer.name}'s published script"
    if not constants:
        return
    agreeing: dict[str, None] = {}
    for job in solution:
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


def check_swept_keys(solution: Solution, launches: Sequence[FollowedJob]) -> Iterator[Problem]:
    """Warn of a swept key that never reaches the trainer, so that all its points train alike."""
    spec, launch, trainer = solution.spec, solution.spec.launch, solution.spec.trainer
    swept: dict[str, set[str]] = {}
    for job in solution:
        # A command's flags leave out some settings too. For a shell, _check_dropped says so.
        held = {k: solved_value(job, k) for k in job.point if trainer.setting(k) and launch.command}
        for key, value in (held | unset_values(job, solution.requests[job.name].model)).items():
            swept.setdefault(key, set()).add(value)
    if not swept:
        return
    followed = [each for each in launches if each.has_shell]
    programs = {*launch.words, *(c.program for found in followed for c in found.commands)}
    texts = [_program_text(spec, program) or "" for program in programs]
    text = " ".join([*launch.words, *texts, *(name for found in followed for name in found.used)])
    if SWEEP_VARIABLE in text or point_variable("variant") in text:
        return
    for key, values in swept.items():
        setting = trainer.setting(key)
        name = setting.variable if setting else point_variable(key)
        is_passed = launch.command and (launch.flags or setting) and _is_told(solution, key, values)
        if key != "variant" and len(values) > 1 and name not in text and not is_passed:
            message = f"{key} is swept, but nothing passes it to {trainer.name}"
            # A program that is not here may read a setting's variable, as a script may any.
            is_seen = any(texts) if setting else launch.command or followed
            hint = f"use ${name}, or every point trains the same"
            yield _problem("warning" if is_seen else "note", message, hint)


def _is_told(solution: Solution, key: str, values: set[str]) -> bool:
    """Whether the generated flags or config tell these values of the key apart."""
    spec, trainer = solution.spec, solution.spec.trainer
    if key == "model":
        return any(any(job_flags(spec, job).shape.values()) for job in solution)
    conditions = (*trainer.choice_flags, *trainer.custom.switches, *trainer.custom.default_switches)
    terms = {term for condition in conditions for term in condition.split()}
    terms |= behaviour_of(trainer).TOLD_BY_FLAGS
    for setting in trainer.settings_and_facts:
        if setting.holds == key:
            terms |= {key} if setting.flag or setting.key or trainer.recipe else {*setting.switches}
    by_config = key == "optimizer" and trainer.config_flag
    return bool(by_config or key in terms or len(values - terms) < 2)
