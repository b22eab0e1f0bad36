"""Which of an attempt's failures is the cause, what it means, and its cure."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from matrix.catalog.trainers import Trainer
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.log import Attempt, Finding, Log
from matrix.run.logs.oom import explain_oom
from matrix.text.limits import MAX_COUNT
from matrix.text.numbers import amount, as_size, divisors, neighbours
from matrix.text.wording import count, listing

# Slurm ended the job, which was not at fault.
INTERRUPTIONS = ("time-limit", "preempted", "cancelled")
# Whatever comes after one of these is its consequence.
_FATAL = ("gpu-fault", "node-failure", "world-size", "layout", "nccl-timeout", "preempted")
# The program's own bad access to memory, rather than the hardware's.
_PROGRAM_XIDS = (13, 31, 43)
FIX_THE_LAUNCHER = (
    "start one rank for each GPU: torchrun with --nproc_per_node on every node, or srun with"
    " --ntasks-per-node; in a spec, launch.launcher says which. Leave the batch as it is"
)


def first_causes(attempt: Attempt, others: Iterable[Finding] = ()) -> list[Finding]:
    """The attempt's failures, the cause first, less those that only followed from it."""
    failures = [f for f in attempt.failures.values() if f.kind not in ("crash", "cancelled")]
    if attempt.saved_last_step:
        failures = [failure for failure in failures if failure.kind not in INTERRUPTIONS]
    # Ranks that wait in vain may say so before the one that failed, or Slurm, is heard from.
    waited_for = any(not _is_waiting(f) and f.kind not in INTERRUPTIONS for f in failures)
    ordered = sorted([*others, *failures], key=lambda f: (waited_for and _is_waiting(f), f.line))
    if not ordered:
        return []
    first, *rest = ordered
    followed = [f for f in rest if first.kind in (*_FATAL, f.kind) or _is_waiting(f)]
    notes = []
    if followed:
        later = listing((f"{f.kind} on line {f.line:,}" for f in followed), "and")
        notes.append(f"what followed from it: {later}")
    raised = attempt.exception
    if raised and raised.line < first.line and (_is_waiting(first) or first.kind == "time-limit"):
        notes.append(f"look first at line {raised.line:,}: {raised.detail}{raised.place}")
    first = replace(_placed(first, attempt), advice=(*first.advice, *notes))
    return [first, *(failure for failure in rest if failure not in followed)]


def _is_waiting(failure: Finding) -> bool:
    return failure.kind == "nccl-timeout" or (
        failure.kind == "world-size" and "expected" in failure.figures and not failure.message
    )


def _placed(failure: Finding, attempt: Attempt) -> Finding:
    """With the node that torchrun's summary names, if that is about the same rank."""
    if failure.node or not attempt.first_to_fail or failure.rank != attempt.first_to_fail[1]:
        return failure
    return replace(failure, node=attempt.first_to_fail[0])


def unexplained_crash(attempt: Attempt, *, ends_in_traceback: bool) -> Finding | None:
    """A job that failed in no way that is known here: its first exception, or else its exit."""
    exited = None if attempt.saved_last_step else attempt.failures.get("crash")
    if attempt.exception and (exited or ends_in_traceback):
        return _placed(attempt.exception, attempt)
    return attempt.gave_up or exited


def as_missing_ranks(failure: Finding, log: Log, job: SetupKey | None) -> Finding:
    """A refused batch or layout, as the launcher's fault if fewer ranks started than were meant."""
    figures, launched = failure.figures, log.printed.get("ranks_per_node")
    name = "dp" if failure.kind == "batch-mismatch" else "world_size"
    if failure.kind not in ("batch-mismatch", "layout") or name not in figures:
        return failure
    started = int(figures[name])
    if job:
        meant = job.dp if name == "dp" else job.gpus
    else:
        # Without the job, dp may be small because of tp or pp. The batch must then add up.
        meant = int(launched.value) if launched else 0
        per_replica = figures.get("micro_batch", 0) * figures.get("gradient_steps", 0)
        adds_up = per_replica and figures["global_batch"] % (per_replica * max(meant, 1)) == 0
        if started >= meant or (name == "dp" and not adds_up):
            return failure
    if started == meant:
        return failure
    return replace(
        failure,
        kind="world-size",
        figures={**figures, "started": started, "meant": meant},
        message=f"{failure.source} saw {count(started, 'rank')} where {meant:,} were meant",
        advice=(f"so it refused the job: {failure.detail}", FIX_THE_LAUNCHER),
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
    requested_gib = failure.figures.get("requested_gib")
    asking = f" asking for {as_size(requested_gib)}" if requested_gib else ""
    yield f"the host ran out of memory{asking}, not a GPU ({failure.source})"
    yield "ask Slurm for more (--mem=0 is the whole node), or load data with fewer workers"


def _time_limit(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield f"{failure.source} stopped the job at its time limit"
    if failure.source == "GitLab":
        yield "raise the job's timeout, and the runner's; time in Slurm's queue counts too"
    else:
        yield "raise the phase's time_limit, use more nodes, or set slurm.restarts to resume it"


def _preempted(*_: object) -> Iterator[str]:
    yield "Slurm preempted the job"
    yield "set slurm.restarts to resume from a checkpoint, or use a QOS that is not preempted"


def _node_failure(failure: Finding, _: SetupKey | None) -> Iterator[str]:
    yield "a node failed" + ("" if failure.node or not failure.detail else f": {failure.detail}")
    if not failure.node:
        yield "`sinfo -R` or the controller's log names the node; the job's own log does not"
    yield "the job is not at fault: run it again, or set slurm.restarts to resume it by itself"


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
    yield "resume from a checkpoint before it, with a lower rate, a longer warm-up or clipping"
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
    yield f"the job failed: {failure.detail}"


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
    "crash": _crash,
}
