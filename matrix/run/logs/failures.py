"""Word each kind of failure: what it means, and its cure."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from matrix.catalog.trainers import Trainer
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.log import Finding
from matrix.run.logs.oom import explain_oom
from matrix.run.logs.step_formats import OWN
from matrix.text.limits import MAX_COUNT
from matrix.text.numbers import amount, as_size, divisors, neighbours
from matrix.text.wording import count, listing

# The program's own bad access to memory, rather than the hardware's.
_PROGRAM_XIDS = (13, 31, 43)
FIX_THE_LAUNCHER = (
    "start one rank for each GPU: torchrun with --nproc_per_node on every node, or srun with"
    " --ntasks-per-node; in a spec, launch.launcher says which. Leave the batch as it is"
)


def explain_failure(failure: Finding, job: SetupKey | None, trainer: Trainer | None) -> Finding:
    if failure.message:
        return failure
    if failure.kind == "oom":
        explained = explain_oom(failure, job, trainer)
        return replace(explained, advice=(*explained.advice, *failure.advice))
    message, *advice = _EXPLANATIONS[failure.kind](failure, job)
    return replace(failure, message=message + failure.place, advice=(*advice, *failure.advice))


def _host_oom(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    if "signal" in failure.figures:
        yield "a process was killed by SIGKILL, most likely because the host ran out of memory"
        yield "`dmesg` on the node confirms it; a GPU that runs out raises an error instead"
    else:
        requested_gib = failure.figures.get("requested_gib")
        asking = f" asking for {as_size(requested_gib)}" if requested_gib else ""
        yield f"the host ran out of memory{asking}, not a GPU ({failure.source})"
    yield "ask for more (in Slurm, --mem=0 is the whole node), or load data with fewer workers"


def _time_limit(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} stopped the job at its time limit"
    if failure.source == "GitLab":
        yield "raise the job's timeout, and the runner's; time in Slurm's queue counts too"
    else:
        yield f"raise the phase's time_limit, use more nodes, or set {_restarts_key(failure)}"


def _restarts_key(failure: Finding) -> str:
    """The spec's key that lets a job restart on the back end that reported this failure."""
    sections = {"Slurm": "slurm", "Kubernetes": "kubernetes", "the local back end": "local"}
    section = sections.get(failure.source)
    return f"{section}.restarts" if section else "the spec's restarts"


def _preempted(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} preempted the job"
    yield f"set {_restarts_key(failure)} to resume from a checkpoint, or use a higher priority"


def _node_failure(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield "a node failed" + ("" if failure.node or not failure.detail else f": {failure.detail}")
    if not failure.node and failure.source == "Slurm":
        yield "`sinfo -R` or the controller's log names the node; the job's own log does not"
    yield f"the job is not at fault: run it again, or set {_restarts_key(failure)} to resume it"


def _network(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    detail = failure.detail.removeprefix("NCCL WARN ")
    yield f"{failure.source} reported a network error: {detail}"
    if "ibv_reg_mr" in detail or "ibv_create" in detail:
        yield "InfiniBand must lock memory: check that `ulimit -l` is unlimited inside the job"
    elif "async event" in detail:
        yield "a port or its cable is failing: check it with `ibstat`, and exclude the node"
    elif "ibv_" in detail:
        yield "check NCCL_IB_HCA against `ibstat`; on RoCE, check NCCL_IB_GID_INDEX too"
    elif "Connect to" in detail or "socket interface" in detail:
        yield "set NCCL_SOCKET_IFNAME to an interface that all nodes share, and check firewalls"
    else:
        yield f"a link failed, or a rank on {failure.peer or 'another node'} died: read its log"
        yield "check the ports of both nodes with `ibstat`; if it recurs on one, exclude that node"


def _shared_memory(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} ran out of shared memory, which is /dev/shm"
    yield "in Docker, pass --shm-size; in Kubernetes, mount an emptyDir of medium Memory there"
    yield "otherwise clear what earlier jobs left in it, or load data with fewer workers"


def _storage(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"a file could not be written or read: {failure.detail}"
    if any(words in failure.detail for words in ("Input/output", "Stale", "Read-only")):
        yield "check that the file system is mounted, writable and healthy on every node"
    else:
        yield "the disk or a quota is probably full: check `df -h`, `df -i` and your quota"
        yield "free some room or keep fewer checkpoints, and do not resume from a half-written one"


def _rendezvous(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    if failure.peer:
        address = f"{failure.peer}:{failure.figures['port']:.0f}"
        yield f"the ranks could not meet: the rendezvous at {address} did not answer"
    elif "listen" in failure.detail or "already in use" in failure.detail:
        yield "the ranks could not meet: the first rank could not open its port"
        yield "another job, or a process left by one, probably has it: set another MASTER_PORT"
        return
    else:
        yield f"the ranks could not meet: {failure.detail.removeprefix('api.')}"
        yield "if they had met before, the first node's launcher ended: read that node's log"
    yield "check that a launcher started on every node, and that MASTER_ADDR is rank 0's node"
    yield "every node must resolve that name and reach its port, through any firewall"


def _resume(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} could not start from the checkpoint: {failure.detail}"
    if "StreamReader" in failure.detail or "deserializing" in failure.detail:
        yield "the file is damaged, as when a save is cut short: resume from an earlier checkpoint"
    elif "Weights only" in failure.detail:
        yield "from PyTorch 2.6, torch.load refuses other objects than tensors: update the trainer"
    elif "valid checkpoint" in failure.detail:
        yield "check the path, and that every node sees it; a first attempt has nothing to resume"
    else:
        yield "the model, layout, batch or schedule probably differs from the job that saved it"
        yield "restore that setting, or start a new run from the checkpoint's weights alone"


def _hang(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    if failure.detail:
        yield f"{failure.source} gave up waiting: {failure.detail}"
    else:
        yield "the job hung: it showed no step and no checkpoint for its hang_timeout"
        yield "if an evaluation or a save really takes that long, raise hang_timeout"
    yield "`py-spy dump` on each rank shows which one is stuck, and where"


def _gpu_fault(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} reported a GPU fault: {failure.detail}"
    if failure.figures.get("xid") in _PROGRAM_XIDS:
        yield "this Xid is most often a kernel's bad memory access: try CUDA_LAUNCH_BLOCKING=1"
        yield "if it keeps to one GPU, report the node and exclude it"
        return
    node = failure.node or "NODE"
    yield f"the hardware is at fault: run again with --exclude={node} in slurm.options"
    yield "report the node; there, `nvidia-smi -q -d ECC` and `dmesg | grep Xid` name the GPU"


def _nccl_timeout(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    seconds = failure.figures.get("timeout_s") or failure.figures.get("timeout_ms", 0) / 1000
    operation = failure.detail.partition("OpType=")[2].partition(",")[0].replace(" ", "")
    after = f" after {amount(seconds)} s" if seconds else ""
    yield f"an NCCL collective{f', {operation},' if operation else ''} timed out{after}"
    yield "it waited for a rank that hung, died or was busy: look for the one that is silent"
    yield "if one rank saves or prepares data for that long, raise init_process_group's timeout"
    yield "otherwise run with NCCL_DEBUG=INFO, and TORCH_NCCL_TRACE_BUFFER_SIZE=2000 to find it"


def _nan(failure: Finding, job: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} found a NaN or an infinity: {failure.detail}"
    yield from nan_advice(job)


def nan_advice(job: SetupKey | None) -> Iterator[str]:
    yield "resume from a checkpoint before it, with a lower learning rate or a longer warm-up"
    if job is None or "fp16" in job.training.precision:
        yield "fp16 overflows easily: use bf16 if the GPU has it"
    yield "if it comes back at the same step, suspect that batch; on the same rank, that GPU"


def _layout(failure: Finding, job: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} refused the layout: {failure.detail}"
    if failure.figures.get("world_size") == 1 and not job:
        yield f"only one rank started; if more were meant, {FIX_THE_LAUNCHER}"
    if job:
        yield f"the job was solved for {job.training.product_text} on {count(job.gpus, 'GPU')}"
        yield "check that the command or its config sets no other layout, model or length"
    else:
        yield "`jobmatrix validate` checks a launch script, and `jobmatrix fit` finds a layout"


def _world_size(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    figures = {name: int(value) for name, value in failure.figures.items()}
    if "other_rank" in figures:
        yield f"ranks {failure.rank} and {figures['other_rank']} took the same GPU"
        yield "a node has more ranks than GPUs, or a rank misses torch.cuda.set_device(LOCAL_RANK)"
        yield "check that Slurm gives each node all its GPUs, and that nothing hides some"
    elif "expected" in figures:
        joined = count(figures["started"], "rank") if "started" in figures else "fewer ranks"
        yield f"{joined} joined where {figures['expected']:,} were expected"
        yield "if all did start, they cannot reach MASTER_ADDR, or another job has its port"
    else:
        yield "a rank asked for a GPU that its node does not have"
        yield "a node has more ranks than visible GPUs, or the code takes RANK for LOCAL_RANK"
    yield FIX_THE_LAUNCHER


def _crash(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    what = "the job was stopped" if failure.source == OWN else "the job failed"
    yield f"{what}: {failure.detail}"


def _batch_mismatch(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    figures = {name: int(value) for name, value in failure.figures.items()}
    if "dp" not in figures:
        yield f"{failure.source} refused the global batch: {failure.detail}"
        yield "it must be micro batch x gradient steps x dp, at every point of a ramp"
        return
    global_batch, micro_batch, dp = (figures[n] for n in ("global_batch", "micro_batch", "dp"))
    refusal = f"{failure.source} refused the global batch of {global_batch:,}"
    if (steps := figures.get("gradient_steps")) is not None:
        product = f"micro batch {micro_batch:,} x {count(steps, 'gradient step')} x dp {dp:,}"
        yield f"{refusal}: {product} is {micro_batch * steps * dp:,}"
    else:
        yield f"{refusal}: micro batch {micro_batch:,} x dp {dp:,} does not divide it"
    if not (0 < global_batch <= MAX_COUNT and micro_batch and dp):
        return
    if dp == 1 and steps and global_batch % (micro_batch * steps) == 0:
        ranks = global_batch // (micro_batch * steps)
        yield f"one rank started, and these settings are right for {ranks:,}: {FIX_THE_LAUNCHER}"
        yield f"if one was meant, the global batch of these settings is {micro_batch * steps:,}"
    else:
        yield _nearest_split(global_batch, micro_batch, dp)


def _nearest_split(global_batch: int, micro_batch: int, dp: int) -> str:
    per_gpu_batch, remainder = divmod(global_batch, dp)
    if remainder:
        nearest = neighbours(divisors(global_batch), dp)
        return f"no micro batch helps, as dp {dp:,} does not divide it; dp {listing(nearest)} does"
    micro_batch = max(batch for batch in divisors(per_gpu_batch) if batch <= micro_batch)
    steps = count(per_gpu_batch // micro_batch, "gradient step")
    return f"micro batch {micro_batch:,} with {steps} gives {global_batch:,}"


_EXPLANATIONS: dict[str, Callable[[Finding, SetupKey | None], Iterator[str]]] = {
    "host-oom": _host_oom,
    "time-limit": _time_limit,
    "batch-mismatch": _batch_mismatch,
    "nan": _nan,
    "nccl-timeout": _nccl_timeout,
    "preempted": _preempted,
    "node-failure": _node_failure,
    "gpu-fault": _gpu_fault,
    "layout": _layout,
    "world-size": _world_size,
    "network": _network,
    "shared-memory": _shared_memory,
    "storage": _storage,
    "rendezvous": _rendezvous,
    "resume": _resume,
    "hang": _hang,
    "crash": _crash,
}
