"""Check that a solved job would start one rank for each of its GPUs, as its batch assumes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.size import count_of, granted_gpus
from matrix.check.launch import allocation
from matrix.check.launch.from_job import FollowedJob, as_doubt, runs_in_each_pod
from matrix.check.readers.description import Allocation
from matrix.core.job import Job
from matrix.plan.solver.solution import Solution
from matrix.run.targets import own_shell
from matrix.run.targets.own_shell import OwnScript
from matrix.text.problem import Problem, Severity, input_error
from matrix.text.wording import count, listing
from matrix.trainers.options import read_options

_NODE_COUNT_FLAGS = ("--nnodes", "--num-nodes", "--num-machines", "--hostfile", "--config-file")
# A wrapper that reads one of these may start a launcher only when it is not under one.
_SET_BY_LAUNCHERS = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"}
_EXPECTED = {
    "srun": "one task a GPU, so it should end in a bare srun",
    "torchrun": "one task a node, so it should start its ranks with srun torchrun",
    "single": "one task a node, so it should start one process that uses all the node's GPUs",
}
_WRONG_RANKS = "ranks"  # the key of the problems that one wrong count would all cause


def check_script(solution: Solution, script: OwnScript | None) -> Iterator[Problem]:
    """Check the tasks that Slurm gives a launch.script. `script` is None if it is not there."""
    spec, launch = solution.spec, solution.spec.launch
    if not launch.script:
        return
    launcher = own_shell.launcher_of(spec, solution.jobs, script)
    if counts := own_shell.own_task_counts(spec, script):
        if not script:
            yield from map(as_doubt, _check_task_counts(solution, counts, None))
        elif script.uses_tasks:
            yield from _check_task_counts(solution, counts, script.launcher)
    elif not script:
        message = f"{launch.script} was not found, so it is not checked"
        message += f"; Slurm will give it {_EXPECTED[launcher]}"
        hint = "" if launch.launcher else "if it does otherwise, set launch.launcher"
        yield Problem("launch", "note", message, hint=hint)
    elif not (launch.launcher or script.launcher) and any(j.gpus_per_node > 1 for j in solution):
        message = (
            f"{launch.script} does not show how it starts its ranks, "
            "so it is not known how many tasks to ask Slurm for"
        )
        hint = (
            "set launch.launcher: srun for one task a GPU, "
            "or torchrun or single for one task a node"
        )
        yield Problem("launch", "error", message, hint=hint)


def _check_task_counts(
    solution: Solution, counts: dict[str, int], launcher: str | None
) -> Iterator[Problem]:
    for job in solution:
        units = {"": 1, "node": job.nodes, "gpu": job.gpus}
        tasks = next((counts[per] * units[per] for per in units if per in counts), None)
        by_launcher = {"srun": job.gpus, "torchrun": job.nodes, "single": job.nodes}
        needed = {by_launcher[launcher]} if launcher else {job.nodes, job.gpus}
        if tasks is not None and tasks not in needed:
            message = (
                f"{job.name}: your own task count gives {solution.spec.launch.script} "
                f"{count(tasks, 'task')}, but {job.nodes} x {job.gpus_per_node} GPUs need "
                f"{listing(sorted(needed))}, so the global batch would not be the one solved"
            )
            hint = "delete it from the #SBATCH lines or slurm.options, or set launch.launcher"
            yield Problem("launch", "error", message, job=job.name, hint=hint, key=_WRONG_RANKS)
            return


def with_solved_size(
    launch: FollowedJob, invocation: Invocation, found: list[Problem]
) -> list[Problem]:
    """Add to the shared checks' problems that the ranks must be the solved job's.

    A hand-written job may leave GPUs idle. A solved one would then train another batch.
    """
    if launch.spec.launch.command:
        return [*found, *_check_changed_size(launch.job, invocation)]
    wrong = _wrong_size(launch, invocation)
    shared = next((problem for problem in found if problem.rule == allocation.RULE), None)
    if shared is None:
        return [*found, wrong] if wrong else found
    others = [problem for problem in found if problem is not shared]
    if wrong and wrong.severity == "error" and shared.severity != "error":
        hint = f"{shared.hint}, and {launch.job.name} would not train the batch that was solved"
        shared = replace(shared, severity="error", hint=hint)
    return [replace(shared, key=_WRONG_RANKS), *others]


def _wrong_size(launch: FollowedJob, invocation: Invocation) -> Problem | None:
    job, script = launch.job, launch.spec.launch.script
    is_in_pods = runs_in_each_pod(launch.spec)
    hint = f"take the sizes from ${'' if is_in_pods else 'SLURM_'}NNODES and $GPUS_PER_NODE"
    severity: Severity = "error"
    starter = invocation.launcher or invocation.step
    fault = _size_fault(job, invocation, starter) if starter else ""
    if is_in_pods:
        is_alone = invocation.is_direct and not (starter or launch.spec.launch.launcher)
        if is_alone and job.gpus > 1:
            fault = "shows no launcher, so each pod starts one process"
            hint = "start it with torchrun; if it starts its ranks itself, set launch.launcher"
            severity = "error" if launch.is_read_whole else "warning"
    elif not fault and job.nodes > 1 and _stays_on_first_node(launch, invocation):
        fault = "shows no srun, and sbatch runs it on the first node only"
        hint = "put srun before the command; if it reaches the nodes otherwise, set launch.launcher"
        if allocation.may_start_tasks_elsewhere(invocation) or not launch.is_read_whole:
            severity = "warning"
    if not fault:
        return None
    message = (
        f"{script} {fault}, but {job.name} has {count(job.nodes, 'node')} of "
        f"{count(job.gpus_per_node, 'GPU')}, so it would not train the batch that was solved"
    )
    place = invocation.job.place.location
    return Problem("launch", severity, message, place, job.name, hint, key=_WRONG_RANKS)


def _size_fault(job: Job, invocation: Invocation, starter: Allocation) -> str:
    """Say how the innermost launcher, which starts the ranks themselves, misses the job's size."""
    given = {"nodes": starter.nodes, "each": starter.ranks_per_node, "all": starter.ranks}
    needed = {"nodes": job.nodes, "each": job.gpus_per_node, "all": job.gpus}
    if starter.launcher == "srun":
        main = invocation.main
        own = [each for each in main.allocations if each.launcher == "srun"] if main else []
        if own_shell.has_one_task_a_node(starter, job) or not own:
            return ""  # the program may start the others
        # The task counts that sbatch gets are checked by themselves.
        given = {"nodes": own[-1].nodes, "each": own[-1].ranks_per_node, "all": own[-1].ranks}
    for size, value in given.items():
        if (number := count_of(value)) and number.number != needed[size]:
            return f"gives {starter.launcher} {number.number} as {number.value.name}"
    is_told_ranks = starter.ranks_per_node or "PET_NPROC_PER_NODE" in invocation.variables
    if starter.launcher == "torchrun" and job.gpus_per_node > 1 and not is_told_ranks:
        return "gives torchrun no --nproc_per_node"
    return ""


def _stays_on_first_node(launch: FollowedJob, invocation: Invocation) -> bool:
    launcher = invocation.launcher
    if invocation.step or launch.spec.launch.launcher or not invocation.is_direct:
        return False
    if launcher is None:
        return True
    reaches_nodes = any("hostfile" in flag or flag == "-H" for flag in launcher.flags)
    return launcher.launcher not in ("", "mpirun", "horovodrun") and not reaches_nodes


def _check_changed_size(job: Job, invocation: Invocation) -> Iterator[Problem]:
    """Report setup lines or wrappers that change how many GPUs the trainer gets."""
    visible = granted_gpus(invocation, job.nodes)
    too_few = visible if visible and visible.number < job.gpus_per_node else None
    for gpus in (count_of(invocation.variables.get("GPUS_PER_NODE")), too_few):
        if gpus and gpus.number != job.gpus_per_node:
            message = (
                f"the trainer gets {gpus.value.name}={gpus.value.text}, "
                f"but {job.name} is solved for {count(job.gpus_per_node, 'GPU')} a node"
            )
            hint = "delete that setting, and give the node type the GPUs that the job should use"
            place = gpus.value.location
            yield Problem("launch", "error", message, place, job.name, hint, key=_WRONG_RANKS)


def check_command(solution: Solution, launches: Sequence[FollowedJob]) -> Iterator[Problem]:
    """Report a launch.command that starts ranks of its own, where jobmatrix starts them already."""
    spec, widest = solution.spec, max(solution, key=lambda job: (job.nodes, job.gpus))
    is_single = own_shell.launcher_of(spec, solution.jobs) == "single"
    commands, used = (launches[0].commands, launches[0].used) if launches else ((), ())
    # The last one is the command, after the setup lines. Its first allocation is the job's own.
    inner = [each for each in commands[-1].allocations[1:] if each.launcher] if commands else []
    for each in inner:
        if each.launcher == "srun" or not is_single:
            effect = "so it would multiply the processes and the batch"
            hint = "give only the script and its arguments, or use launch.script"
            if each.place and each.place.source.name == own_shell.FROM_SPEC:
                message = f"the command is a launcher, {effect}"
                raise input_error(message, spec.launch.place, hint=hint, rule="launch")
            copies = widest.nodes if is_single else widest.gpus
            is_certain = copies > 1 and _SET_BY_LAUNCHERS.isdisjoint(used)
            message = f"the command leads to {each.launcher}, {effect}"
            yield Problem("launch", "error" if is_certain else "warning", message, hint=hint)
    if spec.launch.launcher == "single" and spec.trainer.launcher != "single":
        yield from _check_single(solution, widest, inner, commands[-1].variables if inner else ())


def _check_single(
    solution: Solution, widest: Job, inner: Sequence[Allocation], exported: Collection[str]
) -> Iterator[Problem]:
    """Report a command that gets one process a node, and does not use all the job's GPUs."""
    user_flags = read_options(solution.launch(widest).words, {})
    is_told = (
        any(each.nodes for each in inner)
        or any(flag in user_flags for flag in _NODE_COUNT_FLAGS)
        or "PET_NNODES" in (*exported, *widest.variables)
    )
    if widest.nodes > 1 and not is_told:
        message = (
            f"launcher single starts one process a node, and the command is not told of "
            f"{widest.nodes} nodes, so each would train alone on a part of the batch"
        )
        hint = "give only the script and delete launch.launcher, unless it joins them itself"
        is_certain = any(each.launcher == "torchrun" for each in inner)
        yield Problem("launch", "error" if is_certain else "warning", message, hint=hint)
    elif widest.gpus > 1 and not inner and widest.training.sharding != "dataparallel":
        message = f"launcher single starts one process a node, but the job has {widest.gpus} GPUs"
        yield Problem("launch", "note", message, hint="the script must start a rank for each")
