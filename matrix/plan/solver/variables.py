"""The variables that a job receives: its trainer's settings, and the spec's own beside them."""

import re
from collections.abc import Container, Iterator, Mapping
from graphlib import TopologicalSorter

from matrix.catalog.lookup import canonical_name
from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.core.job import Job
from matrix.core.point import (
    BATCH_AND_RATE,
    LENGTH_KEYS,
    PHASE_KEYS,
    SCHEDULE_KEYS,
    SWEEP_VARIABLE,
    TRAINING_KEYS,
    encode_point,
    point_variable,
    variable_name,
)
from matrix.core.precision import PRECISIONS
from matrix.plan.solver.request import Request
from matrix.plan.spec.types import NodeGroup, Spec
from matrix.text.expanded import Expanded
from matrix.text.numbers import as_slurm
from matrix.text.problem import Problem, Severity
from matrix.text.wording import slug
from matrix.trainers.settings import same_value, setting_values, solved_value

INIT_VARIABLE = "JOBMATRIX_INIT_FROM"
# The keys of a sweep point that reach a job by other means than a variable named for them.
_TOLD_OTHERWISE = ("variant", "model", *BATCH_AND_RATE, *PHASE_KEYS, *SCHEDULE_KEYS)
_OUR_WORDS: Mapping[str, Container[str]] = {"precision": PRECISIONS, "overlap": ("true", "false")}
_SET_LATER = r"CHECKPOINT_DIR|MASTER_ADDR|MASTER_PORT|SLURM_\w+"


def node_variables(spec: Spec, group: NodeGroup) -> dict[str, str]:
    """List the variables that every job of a node type receives."""
    facts = {
        "NODE_TYPE": slug(group.name),
        "GPU_TYPE": group.node.gpu.name,
        "GPUS_PER_NODE": str(group.node.gpus),
        "JOBMATRIX_TRAINER": spec.trainer.name,
        "JOBMATRIX_SETTINGS": _custom_settings(spec.trainer),
        "JOBMATRIX_PARTITION": group.partition,
        "JOBMATRIX_ACCOUNT": group.account,
    }
    given = {name: value for name, value in facts.items() if value}
    return {**given, **spec.variables, **group.variables}


def _custom_settings(trainer: Trainer) -> str:
    """Describe a user's own trainer, so that `validate` can read its jobs without the spec."""
    if canonical_name("trainers", trainer.name) and find_trainer(trainer.name) is trainer:
        return ""
    return " ".join(f"{setting.holds}={setting.variable}" for setting in trainer.settings)


def job_variables(job: Job, request: Request) -> dict[str, str]:
    """List the variables that one job receives on top of its node type's."""
    values, model = setting_values(job, request.training), request.model
    solved = {setting.variable: value for setting, value in values.items()}
    parent_run = request.parent.run if request.parent else ""
    # The job's script derives the run from the node type and count, unless more tells runs apart.
    bookkeeping = {
        "JOBMATRIX_RUN": job.run if job.sweep or request.phase.nodes else "",
        "JOBMATRIX_PARENT_RUN": parent_run if parent_run != job.run else "",
        "JOBMATRIX_TIME": job.time_limit_min and as_slurm(job.time_limit_min),
        "JOBMATRIX_RESTARTS": job.restarts,
        "JOBMATRIX_SAVE_S": job.save_s,
        SWEEP_VARIABLE: encode_point(job.point),
        **{point_variable(key): text for key, text in unset_values(job, model).items()},
    }
    given = {name: str(value) for name, value in bookkeeping.items() if value}
    if job.init_from:
        given[INIT_VARIABLE] = job.init_from
    return {**solved, **given, **request.phase.variables}


def unset_values(job: Job, model: Model | None) -> dict[str, str]:
    """List the values of a job's sweep point that its trainer has no setting for."""
    keys = ["steps" if key in LENGTH_KEYS else key for key in job.point if not variable_name(key)]
    values = {"variant": str(job.point["variant"])} if "variant" in keys else {}
    if model and (values or "model" in keys):
        values["model"] = model.name
    for key in keys:
        if key not in _TOLD_OTHERWISE and not job.trainer.setting(key):
            values[key] = solved_value(job, key)
    return values


def check_variables(spec: Spec, request: Request, job: Job) -> Iterator[Problem]:
    """Check the spec's own variables against the job that receives them."""
    given = {**spec.variables, **request.group.variables, **request.phase.variables}
    if not given:
        return
    yield from _check_settings(given, job)
    if "JOBMATRIX_TIME" in given and job.time_limit_min:
        message = "variables sets JOBMATRIX_TIME, which jobmatrix sets for this job"
        yield _problem("error", message, "use time_limit instead")
    try:
        expansion_order(given)
    except ValueError as circle:
        message = f"variables name each other in a circle: {' -> '.join(circle.args[1][::-1])}"
        yield _problem("error", message, "write one of them out")
    yield from _check_expansions(given)


def _check_settings(given: Mapping[str, str], job: Job) -> Iterator[Problem]:
    """Report a variable that contradicts one of the job's solved settings."""
    # The job was solved for every training key, also where the spec leaves it at the usual value.
    values = setting_values(job, TRAINING_KEYS)
    if etp := job.trainer.setting("etp"):
        values[etp] = str(job.training.expert_tp)
    for setting, value in values.items():
        for name in (setting.variable, *setting.aliases):
            if name not in given or same_value(given[name], value):
                continue
            is_alias = name != setting.variable
            if is_alias and isinstance(given[name], Expanded):
                continue
            hint = "delete the variable"
            if setting.holds in TRAINING_KEYS:
                hint += f", and set {setting.holds} under training"
            # An alias, or a choice in other words, may mean something else to the user's script.
            our_words = _OUR_WORDS.get(setting.holds)
            is_guess = is_alias or (our_words is not None and given[name] not in our_words)
            message = f"variables sets {name} to {given[name]}, but {setting.holds} is {value}"
            yield _problem("warning" if is_guess else "error", message, hint)


def expansion_order(variables: Mapping[str, str]) -> list[str]:
    """Order the expanded variables, each after those that it names. Raises ValueError."""
    expanded = {name: text for name, text in variables.items() if isinstance(text, Expanded)}
    # One that names itself, as PATH often does, extends the runner's value.
    named = {
        name: [other for other in text.names if other in expanded and other != name]
        for name, text in expanded.items()
    }
    return list(TopologicalSorter(named).static_order())


def _check_expansions(given: Mapping[str, str]) -> Iterator[Problem]:
    """Warn of a variable that is expanded too early, and of a relative CHECKPOINT_DIR."""
    for name, text in given.items():
        if isinstance(text, Expanded):
            unknown = [n for n in text.names if re.fullmatch(_SET_LATER, n) and n not in given]
            if unknown:
                message = f"{name} is expanded before ${unknown[0]} is set, so that part is empty"
                hint = "use it in launch.command, launch.setup or your script"
                yield _problem("warning", message, hint)
        elif name == "CHECKPOINT_DIR" and not text.startswith("/"):
            message = (
                "CHECKPOINT_DIR is not a full path, so it lies in the checkout, which is cleaned"
            )
            hint = "start it with /, or write {value: $SCRATCH/run, expand: true}"
            yield _problem("warning", message, hint)


def _problem(severity: Severity, message: str, hint: str) -> Problem:
    return Problem("variable", severity, message, hint=hint, key="variables")
