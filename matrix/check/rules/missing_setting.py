"""A job lacks a setting that its trainer needs, or that the jobs around it have."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from matrix.catalog.trainers import Setting
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.fixes import setting_name
from matrix.check.rules.topics import topics_of
from matrix.core.batch import FACTORS, RATES
from matrix.core.layout import AXIS_NAMES
from matrix.text.problem import Location, Problem

NAME = "missing-setting"
INPUT = "jobs"
_VITAL = frozenset((*FACTORS, *RATES, *AXIS_NAMES, "nodes", "phase"))
_ONE_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


class UnsetVariable(NamedTuple):
    """A variable that a flag passes on, and that the job never sets."""

    name: str
    quantity: str
    flag: str
    location: Location


def check(matrix: Matrix) -> Iterator[Problem]:
    # A script may be handed its settings by whoever calls it.
    for job in (job for job in matrix.jobs if job.command.is_ci and job.has_batch):
        for unset in unset_variables(job):
            if matrix.peers_have_variable(unset.name):
                hint = f"{unset.flag} passes it on, and the other jobs set it"
                yield _missing(job, unset.name, unset.quantity, hint)
        needed = [s.holds for s in absent_settings(job) if is_needed(matrix, job, s)]
        for quantity in sorted(needed, key=lambda q: not matrix.peers_have_setting(job, q)):
            name = setting_name(job, quantity)
            if matrix.peers_have_setting(job, quantity):
                yield _missing(job, name, quantity, "the other jobs set it")
            elif job.trainer_is_known and _is_seen_whole(job):
                yield _missing(job, name, quantity, f"{job.trainer.name} needs it")


def _is_seen_whole(job: InferredJob) -> bool:
    has_own_config = any(not config.trainer for config in job.command.configs)
    is_known = all(value.known for value in job.settings.values())
    return is_known and not (job.description.partial or has_own_config)


def _missing(job: InferredJob, name: str, quantity: str, hint: str) -> Problem:
    message = f"{name} is missing"
    return Problem(NAME, "error", message, job.location, job.name, hint, topics=topics_of(quantity))


def absent_settings(job: InferredJob) -> list[Setting]:
    return [s for s in job.trainer.settings if s.holds not in job.settings and s.holds in _VITAL]


def is_needed(matrix: Matrix, job: InferredJob, setting: Setting) -> bool:
    """Whether the job cannot do without it, or the jobs around it show that it is expected."""
    quantity = setting.holds
    if quantity in FACTORS:
        # With any dp, so that unknown GPUs are not taken for a missing setting.
        given = {name: 1 for name in (*job.settings, *job.counts) if name in FACTORS}
        if quantity in given or job.factorise(tuple(given.items()), dp=1, gpus=1).split:
            return False
        if job.trainer.name == "generic" and not job.trainer_is_known:  # it may work without
            return matrix.peers_have_setting(job, quantity)
        return setting.default is None
    if setting.default or setting.optional or (quantity == "phase" and job.phase):
        return False
    if quantity == "nodes" and any(each.launcher == "torchrun" for each in job.command.allocations):
        return False  # without --nnodes it takes one
    return matrix.peers_have_setting(job, quantity)


def unset_variables(job: InferredJob) -> Iterator[UnsetVariable]:
    command = job.command
    if not command.flags:
        return
    passed = [(s.holds, command.flags.get(s.flag or "")) for s in job.trainer.settings]
    for quantity, value in (*passed, *(("nodes", value) for value in command.node_counts)):
        is_a_flag = quantity in _VITAL and value and value.key is None
        if value and is_a_flag and (used := _ONE_VARIABLE.fullmatch(value.text)):
            assigned = re.compile(rf"(?<![\w${{]){used[1]}\b")
            is_set = used[1] in job.description.variables
            if not (is_set or any(map(assigned.search, job.description.script))):
                yield UnsetVariable(used[1], quantity, value.name, value.location)
