"""Compare what the scheduler grants with what srun and the launcher start."""

import re
from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.size import Count, count_of, granted_gpus, ranks_per_node, tasks_are_ranks
from matrix.check.readers.description import Allocation
from matrix.text.problem import Problem, Severity
from matrix.text.wording import count

RULE = "allocation"
# Each copy of these starts the ranks of its own node. The others reach every node from one.
_STARTED_ON_EACH_NODE = ("torchrun", "accelerate")
_NODE_RANK_FLAGS = ("--node-rank", "--machine-rank")
# A line that starts a program on other nodes. `srun hostname` only looks up an address.
_STARTS_TASKS = re.compile(
    r"^(?![ \t]*#)(?!.*\bhostname\b(?: +-[\w-]+)* *(?:[|)`]|$))"
    r".*\b(?:srun|ssh|pdsh|clush|mpirun|mpiexec)\b",
    re.MULTILINE,
)


def check(invocation: Invocation) -> Iterator[Problem]:
    found = [
        *_check_slurm_options(invocation),
        *_check_node_count(invocation),
        *_check_every_node_starts(invocation),
        *_check_node_rank(invocation),
        *_check_ranks_per_node(invocation),
        *_check_lightning(invocation),
        *_check_world_size(invocation),
    ]
    # The counts depend on each other, so one wrong number breaks several of the checks.
    yield from sorted(found, key=lambda problem: problem.severity != "error")[:1]


def assigns_node_ranks(launcher: Allocation) -> bool:
    """Whether its rendezvous numbers the nodes as they arrive, whatever rank they are told."""
    backend = launcher.flags.get("--rdzv-backend")
    return "--standalone" in launcher.flags or bool(backend and backend.text != "static")


def may_start_tasks_elsewhere(invocation: Invocation) -> bool:
    """Whether some line of the script uses srun, ssh or their like, perhaps in a way not read."""
    texts = {*invocation.job.script, *(source.text for source in invocation.document.sources)}
    return any(_STARTS_TASKS.search(text) for text in texts)


def _problem(
    message: str, hint: str, culprit: Count, *others: Count, severity: Severity = "error"
) -> Problem:
    """A problem at the culprit. It is only a warning if a count is a default that may change."""
    if default := next((each.value for each in (culprit, *others) if each.value.assumed), None):
        severity, hint = "warning", f"{default.name} is {default.text} only by default; {hint}"
    return Problem(RULE, severity, message, culprit.value.location, hint=hint)


def _shown(number: Count) -> str:
    return f"{number.value.name} {number.value.text}"


def _known_nodes(invocation: Invocation) -> Count | None:
    return next(filter(None, map(count_of, invocation.node_counts)), None)


def _runs_on_every_node(invocation: Invocation) -> bool:
    """Whether srun, a CI job's runner or Kubernetes starts the command on each node."""
    in_pods = invocation.scheduler is not None and invocation.scheduler.launcher == "kubernetes"
    return bool(invocation.step or invocation.is_ci or in_pods)


def _check_slurm_options(invocation: Invocation) -> Iterator[Problem]:
    scheduler, step = invocation.scheduler, invocation.step
    granted = count_of(scheduler.nodes) if scheduler else None
    if granted and step and (asked := count_of(step.nodes)) and asked.number > granted.number:
        message = f"srun asks for {asked.number} nodes, but the job has {granted.number}"
        yield _problem(message, "Slurm refuses the step", asked, granted)
    if (slurm := step or scheduler) is None:
        return
    nodes, each, total = map(count_of, (slurm.nodes, slurm.ranks_per_node, slurm.ranks))
    if nodes and each and total and total.number != (product := nodes.number * each.number):
        terms = f"{count(nodes.number, 'node')} x {count(each.number, 'task')} a node = {product}"
        effect = f"starts {total.number}" if total.number < product else "refuses that"
        hint = f"Slurm {effect}; write {total.value.name} {product}, or leave it out"
        yield _problem(f"{_shown(total)} is not {terms}", hint, total, nodes, each)


def _check_node_count(invocation: Invocation) -> Iterator[Problem]:
    launcher, slurm = invocation.launcher, invocation.step or invocation.scheduler
    if not (launcher and slurm and (nodes := count_of(slurm.nodes))):
        return
    name, told = launcher.launcher, count_of(launcher.nodes)
    granted = count_of(invocation.scheduler.nodes) if invocation.scheduler else None
    has_node_rank = any(flag in launcher.flags for flag in _NODE_RANK_FLAGS)
    if nodes.number == 1 and has_node_rank and told and granted and told.number == granted.number:
        return  # the script starts one step on each node
    is_read_whole = invocation.main is not None and not invocation.main.partial
    is_told = launcher.nodes or "PET_NNODES" in invocation.variables
    if told and told.number != nodes.number:
        message = f"{name} is told {count(told.number, 'node')}, but the job has {nodes.number}"
        effect = "it waits for ever" if told.number > nodes.number else "the others take no part"
        yield _problem(message, f"{effect}; give the count in one place only", told, nodes)
    elif name == "torchrun" and nodes.number > 1 and not is_told and is_read_whole:
        message = f"the job has {nodes.number} nodes, but torchrun is not told so, and takes 1"
        hint = f"pass --nnodes {nodes.number}"
        if not _runs_on_every_node(invocation):
            hint += ", and start it with srun, since the script runs on the first node only"
        problem = _problem(message, hint, nodes)
        yield replace(problem, location=launcher.place.location) if launcher.place else problem


def _check_every_node_starts(invocation: Invocation) -> Iterator[Problem]:
    """Report a launcher that waits for several nodes, but is started on the first only."""
    launcher, scheduler = invocation.launcher, invocation.scheduler
    if not (launcher and scheduler) or _runs_on_every_node(invocation):
        return
    name, told, granted = launcher.launcher, count_of(launcher.nodes), count_of(scheduler.nodes)
    if name not in _STARTED_ON_EACH_NODE or not (told and granted and told.number > 1):
        return
    # With DeepSpeed, accelerate can reach the other nodes by itself. Its config may ask for that.
    if any("deepspeed" in flag for flag in launcher.flags):
        return
    is_certain = (
        scheduler.launcher == "sbatch"
        and "--config-file" not in launcher.flags
        and not may_start_tasks_elsewhere(invocation)
    )
    message = f"{name} waits for {told.number} nodes, but the script runs on the first only"
    severity: Severity = "error" if is_certain else "warning"
    yield _problem(message, "start it with srun", told, granted, severity=severity)


def _check_node_rank(invocation: Invocation) -> Iterator[Problem]:
    launcher = invocation.launcher
    if not (launcher and (nodes := count_of(launcher.nodes))) or assigns_node_ranks(launcher):
        return
    if launcher.launcher == "accelerate" and nodes.number == 1:
        return  # on one machine it does not pass the rank on
    for flag in _NODE_RANK_FLAGS:
        if (rank := count_of(launcher.flags.get(flag))) and rank.number >= nodes.number:
            message = (
                f"{launcher.launcher} is given node rank {rank.number}, "
                f"but is told of only {count(nodes.number, 'node')}"
            )
            hint = f"node ranks count from 0, so the last is {nodes.number - 1}"
            yield _problem(message, hint, rank, nodes)


def _check_ranks_per_node(invocation: Invocation) -> Iterator[Problem]:
    launcher, known_nodes = invocation.launcher, _known_nodes(invocation)
    nodes = known_nodes.number if known_nodes else None
    gpus, tasks = granted_gpus(invocation, nodes), ranks_per_node(invocation.step, nodes)
    ranks = tasks if tasks_are_ranks(invocation) else ranks_per_node(launcher, nodes)
    total = count_of(launcher.ranks) if launcher else None
    name = launcher.launcher if launcher else "srun"
    if total and known_nodes and name == "accelerate" and total.number % known_nodes.number:
        message = f"{_shown(total)} does not divide among {count(known_nodes.number, 'node')}"
        yield _problem(message, "it counts the ranks of all nodes together", total, known_nodes)
    starts_several = not ranks or ranks.number > 1
    if name in _STARTED_ON_EACH_NODE and tasks and tasks.number > 1 and starts_several:
        message = f"srun starts {tasks.number} copies of {name} on each node"
        hint = "each starts all of the node's ranks; use --ntasks-per-node=1"
        yield _problem(message, hint, tasks)
    if not (ranks and gpus) or (tasks and launcher and tasks.number > 1):
        return
    message = f"{name} starts {count(ranks.number, 'rank')} a node on {count(gpus.number, 'GPU')}"
    source = f"the job has {_shown(gpus)}"
    if gpus.value.place.written:  # and not an option that `render` gives to sbatch
        source = f"{_shown(gpus)} is on line {gpus.value.location.line}"
    if ranks.number > gpus.number:
        yield _problem(message, f"{source}; each rank needs a GPU of its own", ranks, gpus)
    elif total and nodes and nodes > 1 and total.number == gpus.number:
        hint = f"{total.value.name} counts all nodes' ranks; write {nodes * gpus.number}"
        yield _problem(message, hint, ranks, gpus)
    elif ranks.number < gpus.number and (launcher or ranks.number > 1):
        hint = f"{source}, so {gpus.number - ranks.number} stay idle"
        yield _problem(message, hint, ranks, gpus, severity="warning")


def _check_lightning(invocation: Invocation) -> Iterator[Problem]:
    """Compare Lightning's counts with srun's, since under Slurm it takes each task for a rank."""
    step, devices = invocation.step, count_of(invocation.lightning("devices"))
    if not (step and devices) or invocation.launcher:
        return
    nodes, told = count_of(step.nodes), count_of(invocation.lightning("num_nodes"))
    if nodes and told and told.number != nodes.number:
        message = f"Lightning is told {count(told.number, 'node')}, but the job has {nodes.number}"
        yield _problem(message, "the two must be equal", told, nodes)
    tasks = ranks_per_node(step, None)
    if tasks and tasks.number != devices.number:
        message = f"Lightning is told {count(devices.number, 'GPU')} a node"
        message += f", but srun starts {count(tasks.number, 'task')}"
        yield _problem(message, f"use --ntasks-per-node={devices.number}", tasks, devices)


def _check_world_size(invocation: Invocation) -> Iterator[Problem]:
    """Report a WORLD_SIZE that counts neither srun's ranks nor, as on some clusters, its nodes."""
    stated, nodes = count_of(invocation.variables.get("WORLD_SIZE")), _known_nodes(invocation)
    if stated and nodes and tasks_are_ranks(invocation):
        each = ranks_per_node(invocation.step, nodes.number)
        if each and stated.number not in (nodes.number, total := nodes.number * each.number):
            message = f"WORLD_SIZE is {stated.number}, but srun starts {count(total, 'rank')}"
            yield _problem(message, "write WORLD_SIZE=$SLURM_NTASKS", stated, nodes, each)
