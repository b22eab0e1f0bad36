"""How many nodes and GPUs a job trains on: by its launcher, its scheduler, or its variables."""

import re
from math import ceil
from typing import NamedTuple

from matrix.check.infer import vocabulary as names
from matrix.check.infer.invocation import Invocation
from matrix.check.readers.description import Allocation, Value
from matrix.text.limits import MAX_GPUS_PER_NODE, MAX_NODES

_DEVICE_LIST = re.compile(r"\d{1,3}(,\d{1,3})*")


class Count(NamedTuple):
    """A number, and the value that it is read or worked out from."""

    number: int
    value: Value


def count_of(value: Value | None) -> Count | None:
    text = value.text.strip().replace("_", "") if value and value.known else ""
    is_count = text.isascii() and text.isdigit() and len(text) < 16 and int(text) > 0
    return Count(int(text), value) if value and is_count else None


def ranks_per_node(allocation: Allocation | None, nodes: int | None) -> Count | None:
    """The ranks on the fullest node. Beside a total, a number for each node is only a ceiling."""
    if allocation is None:
        return None
    own = count_of(allocation.nodes)
    if (total := count_of(allocation.ranks)) and (nodes := own.number if own else nodes):
        return Count(ceil(total.number / nodes), total.value)
    return count_of(allocation.ranks_per_node)


def granted_gpus(command: Invocation, nodes: int | None) -> Count | None:
    """The GPUs that the job can see on each node."""
    visible = command.variables.get("CUDA_VISIBLE_DEVICES")
    launcher = command.launcher
    if launcher and launcher.launcher == "deepspeed" and launcher.ranks_per_node:
        visible = None  # told its GPUs, it ignores the variable
    if visible and visible.known and _DEVICE_LIST.fullmatch(visible.text):
        listed = Count(visible.text.count(",") + 1, visible)
        return min(listed, _slurm_gpus(command, nodes) or listed, key=lambda count: count.number)
    return _slurm_gpus(command, nodes)


def _slurm_gpus(command: Invocation, nodes: int | None) -> Count | None:
    if (slurm := command.step or command.scheduler) is None:
        return None
    if slurm.gpus_per_node:
        return count_of(slurm.gpus_per_node)
    own = count_of(slurm.nodes)
    if (total := count_of(slurm.gpus)) and (nodes := own.number if own else nodes):
        return Count(total.number // nodes, total.value) if total.number % nodes == 0 else None
    each, tasks = count_of(slurm.gpus_per_rank), ranks_per_node(slurm, nodes)
    return Count(each.number * tasks.number, each.value) if each and tasks else None


def tasks_are_ranks(command: Invocation) -> bool:
    """Whether srun starts the trainer itself, and not something that starts it several times."""
    step = command.step
    has_several = step and any(map(_is_several, (step.ranks_per_node, step.ranks)))
    return bool(has_several) and command.is_direct and not command.launcher


def _is_several(value: Value | None) -> bool:
    return (count := count_of(value)) is not None and count.number > 1


def stated_gpus_per_node(command: Invocation, nodes: int | None) -> Count | None:
    """The GPUs in use on each node: by the launcher, or a variable, or the allocation."""
    launched = ranks_per_node(command.launcher, nodes)
    if launched is None and tasks_are_ranks(command):
        tasks = ranks_per_node(command.step, nodes)
        launched = tasks if tasks and tasks.number > 1 else None  # one task may start the others
    found = (
        launched
        or count_of(command.lightning("devices"))
        or count_of(command.first(names.GPUS_PER_NODE))
        or granted_gpus(command, nodes)
    )
    return found if found and found.number <= MAX_GPUS_PER_NODE else None


def stated_total(command: Invocation, nodes: int | None) -> Count | None:
    """The ranks in all, where something counts them."""
    totals = [command.launcher.ranks if command.launcher else None]
    totals += [command.step.ranks] if command.step and tasks_are_ranks(command) else []
    totals.append(command.flags.get("--num-processes"))  # axolotl passes it on to accelerate
    variable = command.first(names.GPUS_IN_ALL)
    # On several nodes NUM_GPUS may count a node's or all of them; WORLD_SIZE counts all.
    if variable and (variable.name == "WORLD_SIZE" or nodes == 1):
        totals.append(variable)
    found = next(filter(None, map(count_of, totals)), None)
    return found if found and found.number <= MAX_NODES * MAX_GPUS_PER_NODE else None
