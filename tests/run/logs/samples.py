"""Lines as each program prints them, with figures of our own choosing."""

import io

from matrix.catalog.trainers import find_trainer
from matrix.run.logs.diagnosis import diagnose
from matrix.run.logs.jobs import LoggedJob
from matrix.run.logs.reader import read_log


def read(data):
    file = io.BytesIO(data.encode() if isinstance(data, str) else data)
    return read_log("log", io.BufferedReader(file))


def diagnosed(data, job=None, **facts):
    return diagnose(read(data), job and LoggedJob("job", job, find_trainer(job.trainer), **facts))


def findings(data, job=None, **facts):
    """A log's findings as JSON, by kind."""
    return {f.kind: f.to_json("log", None) for f in diagnosed(data, job, **facts).findings}


def old_oom(requested, capacity, allocated, free, reserved):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {requested} (GPU 0; {capacity} total"
        f" capacity; {allocated} already allocated; {free} free; {reserved} reserved in total by"
        " PyTorch)\n"
    )


def new_oom(
    requested="2.00 GiB",
    free="1.20 GiB",
    process="77.95 GiB",
    allocated="76.50 GiB",
    unallocated="512.00 MiB",
    extra="",
):
    return (
        f"[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested}. GPU 3"
        f" has a total capacity of 79.15 GiB of which {free} is free. Including non-PyTorch memory,"
        f" this process has {process} memory in use. {extra}Of the allocated memory {allocated} is"
        f" allocated by PyTorch, and {unallocated} is reserved by PyTorch but unallocated.\n"
    )


def tensorflow_oom(allocator="GPU_0_bfc", in_use=10_790_000_000):
    return (
        f"W bfc_allocator.cc:419] Allocator ({allocator}) ran out of memory trying to allocate"
        " 88.00MiB (rounded to 92274688).  Current allocation summary follows.\n"
        "I bfc_allocator.cc:929] Stats: \n"
        "Limit:                 10812430746\n"
        f"InUse:                 {in_use}\n"
        "MaxInUse:              10799999999\n"
        "W op_kernel.cc:1651] Resource exhausted: OOM when allocating tensor with"
        f" shape[512,1408,2,16] and type float on /device:GPU:0 by allocator {allocator}\n"
    )


def own(times, suffix=""):
    return "".join(f"jobmatrix: step={n} step_s={s}{suffix}\n" for n, s in enumerate(times, 1))


def training(losses, step_s=1, first=1, suffix=""):
    return "".join(
        f"jobmatrix: step={step} step_s={step_s} loss={loss}{suffix}\n"
        for step, loss in enumerate(losses, first)
    )


def watchdog(rank, sizes=""):
    return (
        f"[rank{rank}]:[E ProcessGroupNCCL.cpp:1] [Rank {rank}] Watchdog caught collective"
        f" operation timeout: WorkNCCL(SeqNum=70, OpType=ALLREDUCE, {sizes}Timeout(ms)=600000) ran"
        " for 600020 milliseconds before timing out.\n"
    )


def attempt(text, start_s=1000, end_s=4600, ending="exit-0 next=finished"):
    """As a generated job that may restart frames its trainer's output."""
    line = "jobmatrix-attempt: attempt=1"
    return f"{line} time={start_s}\n{text}{line} ended={ending} time={end_s}\n"


def nanogpt(times):
    return "tokens per iteration will be: 491,520\n" + "".join(
        f"iter {n}: loss 3.2000, time {s * 1000:.2f}ms, mfu 30.00%\n" for n, s in enumerate(times)
    )


def megatron(times, global_batch=512, first=1, rest="", lr=1e-3):
    return "".join(
        f" [2025-01-01 10:00:00] iteration {n:8d}/    1000 | consumed samples: {n * 512:12d} |"
        f" elapsed time per iteration (ms): {s * 1000:.1f} | throughput per GPU (TFLOP/s/GPU):"
        f" 150.5 | learning rate: {lr:E} | global batch size: {global_batch:5d} |{rest}\n"
        for n, s in enumerate(times, first)
    )


def megatron_memory(rank, allocated_mib, reserved_mib):
    return (
        f"[Rank {rank}] (after 1 iterations) memory (MB) | allocated: 1000.5 | max allocated:"
        f" {allocated_mib} | reserved: 2000.0 | max reserved: {reserved_mib}\n"
    )


def torchtitan(rates, word="step"):
    return "".join(
        f"[rank0]:[titan] 2025-01-01 10:00:00,000 - root - INFO - \x1b[31m{word}: {n:2}  \x1b[32m"
        f"loss:  8.1234  \x1b[38;2;180;60;0mgrad_norm:  1.0000  \x1b[36mmemory: {40 + n:5.2f}GiB"
        f"(53.40%)  \x1b[34mtps: {rate:,}  \x1b[36mtflops: 330.50  \x1b[35mmfu: 33.00%\x1b[39m\n"
        for n, rate in enumerate(rates, 1)
    )


def bar(rates, total=100, description=""):
    return "".join(
        f"\r{description}{n * 100 // total:3d}%|█▌   | {n}/{total} [00:05<01:45, {rate:>9}]"
        for n, rate in enumerate(rates, 1)
    )


HF_LOSS = "\r{'loss': 2.5, 'grad_norm': 1.0, 'learning_rate': 5e-05, 'epoch': 0.1}\n"
HF_SUMMARY = (
    "{'train_runtime': 250.0, 'train_samples_per_second': 12.8, 'train_steps_per_second': 0.4,"
    " 'train_loss': 2.1, 'epoch': 1.0}\n"
)
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 77 ON n1 CANCELLED AT 2025-01-01T10:00:00 DUE TO TIME LIMIT ***\n"
)
DEEPSPEED = (
    "AssertionError: Check batch related parameters. train_batch_size is not equal to"
    " micro_batch_per_gpu * gradient_acc_step * world_size"
)
