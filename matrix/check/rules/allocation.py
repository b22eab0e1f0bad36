"""What the scheduler grants, against what srun and the launcher start."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.size import Count, count_of, granted_gpus, ranks_per_node, tasks_are_ranks
from matrix.check.rules.topics import EVERYTHING
from matrix.text.problem import Problem, Severity
from matrix.text.wording import count

NAME = "allocation"
INPUT = "jobs"
# Each copy of these starts the ranks of its own node. The others reach every node from one.
_ONE_A_NODE = ("torchrun", "accelerate")


def check(matrix: Matrix) -> Iterator[Problem]:
    jobs = {job.command: job for job in matrix.jobs}
    for command in matrix.commands:
        if not (command.launcher or (command in jobs and command.allocations)):
            continue
        found = [
            *_slurm_with_itself(command),
            *_nodes(command),
            *_ranks(command),
            *_lightning(command),
            *_world_size(command),
        ]
        # The counts hang together, so one wrong number breaks several of the checks.
        for problem in sorted(found, key=lambda each: each.severity != "error")[:1]:
            yield replace(problem, job=command.job.name)


def _problem(
    message: str, hint: str, culprit: Count, *others: Count, severity: Severity = "error"
) -> Problem:
    if default := next((each.value for each in (culprit, *others) if each.value.assumed), None):
        severity, hint = "warning", f"{default.name} is {default.text} only by default; {hint}"
    place = culprit.value.location
    return Problem(NAME, severity, message, place, hint=hint, topics=EVERYTHING, once=True)


def _shown(number: Count) -> str:
    return f"{number.value.name} {number.value.text}"


def _slurm_with_itself(command: Invocation) -> Iterator[Problem]:
    granted, step = command.scheduler, command.step
    have = count_of(granted.nodes) if granted else None
    if have and step and (asked := count_of(step.nodes)) and asked.number > have.number:
        message = f"srun asks for {asked.number} nodes, but the job has {have.number}"
        yield _problem(message, "Slurm refuses the step", asked, have)
    if (slurm := step or granted) is None:
        return
    nodes, each, total = map(count_of, (slurm.nodes, slurm.ranks_per_node, slurm.ranks))
    if nodes and each and total and total.number != (product := nodes.number * each.number):
        terms = f"{count(nodes.number, 'node')} x {count(each.number, 'task')} a node = {product}"
        effect = f"starts {total.number}" if total.number < product else "refuses that"
        hint = f"Slurm {effect}; write {total.value.name} {product}, or leave it out"
        yield _problem(f"{_shown(total)} is not {terms}", hint, total, nodes, each)


def _nodes(command: Invocation) -> Iterator[Problem]:
    launcher, slurm = command.launcher, command.step or command.scheduler
    if not (launcher and slurm and (have := count_of(slurm.nodes))):
        return
    name, wanted = launcher.launcher, count_of(launcher.nodes)
    is_seen = command.main is not None and not command.main.partial
    on_every_node = command.step or command.is_ci or slurm.launcher == "kubernetes"
    granted = count_of(command.scheduler.nodes) if command.scheduler else None
    if granted and have.number == 1 and "--node-rank" in launcher.flags:
        have = granted if wanted and wanted.number == granted.number else have  # a step a node
    if wanted and wanted.number != have.number:
        message = f"{name} is told {count(wanted.number, 'node')}, but the job has {have.number}"
        effect = (
            "it waits for ever" if wanted.number > have.number else "the others are no part of it"
        )
        yield _problem(message, f"{effect}; give the count in one place only", wanted, have)
    elif name == "torchrun" and have.number > 1 and not launcher.nodes and is_seen:
        message = f"the job has {have.number} nodes, but torchrun is not told so, and takes 1"
        yield _problem(message, f"pass --nnodes {have.number}", have)
    elif name == "torchrun" and wanted and wanted.number > 1 and not on_every_node:
        message = f"torchrun waits for {wanted.number} nodes, but the script runs on the first only"
        yield _problem(message, "start it with srun", wanted, severity="warning")


def _ranks(command: Invocation) -> Iterator[Problem]:
    launcher = command.launcher
    known_nodes = next(filter(None, map(count_of, command.node_counts)), None)
    nodes = known_nodes.number if known_nodes else None
    gpus, tasks = granted_gpus(command, nodes), ranks_per_node(command.step, nodes)
    ranks = tasks if tasks_are_ranks(command) else ranks_per_node(launcher, nodes)
    total = count_of(launcher.ranks) if launcher else None
    name = launcher.launcher if launcher else "srun"
    if total and known_nodes and name == "accelerate" and total.number % known_nodes.number:
        message = f"{_shown(total)} does not divide among {count(known_nodes.number, 'node')}"
        yield _problem(message, "it counts the ranks of all nodes together", total, known_nodes)
    if name in _ONE_A_NODE and tasks and tasks.number > 1 and (not ranks or ranks.number > 1):
        message = f"srun starts {tasks.number} copies of {name} on each node"
        hint = "each starts all of the node's ranks; use --ntasks-per-node=1"
        yield _problem(message, hint, tasks)
    if not (ranks and gpus) or (tasks and launcher and tasks.number > 1):
        return
    message = f"{name} starts {count(ranks.number, 'rank')} a node on {count(gpus.number, 'GPU')}"
    source = f"{_shown(gpus)} is on line {gpus.value.location.line}"
    if ranks.number > gpus.number:
        yield _problem(message, f"{source}; each rank needs a GPU of its own", ranks, gpus)
    elif ranks.number < gpus.number and (launcher or ranks.number > 1):
        hint = f"{source}, so {gpus.number - ranks.number} stay idle"
        if total and nodes and nodes > 1 and total.number == gpus.number:
            hint = f"{total.value.name} counts all nodes' ranks; write {nodes * gpus.number}"
            yield _problem(message, hint, ranks, gpus)
        yield _problem(message, hint, ranks, gpus, severity="warning")


def _lightning(command: Invocation) -> Iterator[Problem]:
    """Under Slurm it starts nothing itself, and takes each task for a rank."""
    step, devices = command.step, count_of(command.lightning("devices"))
    if not (step and devices) or command.launcher:
        return
    have, told = count_of(step.nodes), count_of(command.lightning("num_nodes"))
    if have and told and told.number != have.number:
        message = f"Lightning is told {count(told.number, 'node')}, but the job has {have.number}"
        yield _problem(message, "the two must be equal", told, have)
    tasks = ranks_per_node(step, None)
    if tasks and tasks.number != devices.number:
        message = f"Lightning is told {count(devices.number, 'GPU')} a node"
        message += f", but srun starts {count(tasks.number, 'task')}"
        yield _problem(message, f"use --ntasks-per-node={devices.number}", tasks, devices)


def _world_size(command: Invocation) -> Iterator[Problem]:
    """Some clusters count nodes with it, and torchrun sets its own."""
    stated = count_of(command.variables.get("WORLD_SIZE"))
    nodes = next(filter(None, map(count_of, command.node_counts)), None)
    if stated and nodes and tasks_are_ranks(command):
        each = ranks_per_node(command.step, nodes.number)
        if each and stated.number not in (nodes.number, total := nodes.number * each.number):
            message = f"WORLD_SIZE is {stated.number}, but srun starts {count(total, 'rank')}"
            yield _problem(message, "write WORLD_SIZE=$SLURM_NTASKS", stated, nodes, each)
